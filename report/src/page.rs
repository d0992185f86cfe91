//! One self-contained HTML page. It has no scripts, and every text is escaped.

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use crate::{Error, Figure, label};

#[derive(Serialize)]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub verdicts: Vec<Verdict>,
    pub sections: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Pass,
    Untested,
    Caution,
    Fail,
}

#[derive(Clone, Serialize)]
pub struct Verdict {
    pub question: String,
    pub grade: Grade,
    pub answer: String,
}

#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    /// Shut until it is opened, if it has a `summary`.
    Table {
        summary: Option<String>,
        heading: Vec<String>,
        rows: Vec<Vec<Cell>>,
    },
    Figure {
        svg: Markup,
        caption: String,
        stem: String,
    },
}

/// HTML that is known to be safe: only this crate can make it.
#[derive(Serialize)]
pub struct Markup(String);

#[derive(Serialize)]
pub struct Cell {
    markup: Markup,
    /// Whether it may break across lines.
    wraps: bool,
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self { markup: Markup(label::escape(text.as_ref())), wraps: false }
    }

    pub fn prose(text: impl AsRef<str>) -> Self {
        Self { wraps: true, ..Self::text(text) }
    }

    pub fn latex(latex: &str) -> Self {
        Self { markup: Markup(label::to_html(latex)), wraps: false }
    }
}

impl Section {
    /// Leaves out the empty ones.
    pub fn all(sections: impl IntoIterator<Item = (&'static str, Vec<Block>)>) -> Vec<Self> {
        sections
            .into_iter()
            .filter(|(_, blocks)| !blocks.is_empty())
            .map(|(title, blocks)| Self { title, blocks })
            .collect()
    }
}

impl Block {
    /// `stem` names the figure's own files, which the caption mentions.
    pub fn figure(figure: &Figure, stem: &str, caption: &str) -> Self {
        Self::Figure { svg: Markup(figure.svg()), caption: caption.into(), stem: stem.into() }
    }
}

impl Page {
    pub fn html(&self) -> Result<String, Error> {
        // The name's ending turns escaping on.
        Environment::new()
            .render_named_str("page.html", include_str!("page.html"), Serde(self))
            .map_err(|error| Error(error.to_string()))
    }
}
