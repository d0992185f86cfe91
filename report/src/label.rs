//! Sets the little LaTeX that parameter labels use: Greek letters, sub- and superscripts and
//! upright text. Anything else is shown as it was typed.

use std::iter::Peekable;
use std::str::Chars;

const SYMBOLS: &str = "alpha α beta β gamma γ delta δ epsilon ε zeta ζ eta η theta θ iota ι kappa κ lambda λ \
    mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ upsilon υ phi φ chi χ psi ψ omega ω Gamma Γ Delta Δ Theta Θ \
    Lambda Λ Xi Ξ Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω ell ℓ sum Σ times × odot ⊙ ln ln log log exp exp";
/// Deeper braces are shown as text, so that no label can exhaust the stack.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    /// Positive in a superscript, negative in a subscript.
    rise: i8,
    upright: bool,
}

/// Text as XML content.
pub fn escape(text: &str) -> String {
    text.replace(char::is_control, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn runs_of(latex: &str) -> Vec<(String, Style)> {
    let (mut runs, mut style, mut chars) =
        (Vec::new(), Style::default(), latex.trim_matches('$').chars().peekable());
    while chars.peek().is_some() {
        read_token(&mut chars, &mut style, 0, &mut runs);
    }
    runs
}

pub fn to_html(latex: &str) -> String {
    let run = |(text, style): (String, Style)| {
        let text = if style.upright { escape(&text) } else { format!("<i>{}</i>", escape(&text)) };
        match style.rise {
            0 => text,
            1.. => format!("<sup>{text}</sup>"),
            _ => format!("<sub>{text}</sub>"),
        }
    };
    runs_of(latex).into_iter().map(run).collect()
}

/// The content of an SVG `<text>` element.
pub fn to_svg(latex: &str, size: f64) -> String {
    let runs = runs_of(latex);
    let mut baseline = 0.0;
    let spans = runs.iter().map(|(text, style): &(String, Style)| {
        let offset = size * [0.25, 0.0, -0.38][(style.rise.signum() + 1) as usize];
        let dy = offset - std::mem::replace(&mut baseline, offset);
        let (size, slant) = (
            if style.rise == 0 { size } else { 0.72 * size },
            if style.upright { "normal" } else { "oblique" },
        );
        format!(r#"<tspan dy="{dy:.1}" font-size="{size:.1}" font-style="{slant}">{}</tspan>"#, escape(text))
    });
    spans.collect()
}

fn push(runs: &mut Vec<(String, Style)>, text: &str, mut style: Style) {
    // Only single Latin and small Greek letters lean.
    style.upright |=
        !(text.chars().count() == 1 && text.chars().all(|c| c.is_ascii_alphabetic() || c.is_lowercase()));
    match runs.last_mut() {
        Some((run, last)) if *last == style => *run += text,
        _ => runs.push((text.to_owned(), style)),
    }
}

fn read_token(chars: &mut Peekable<Chars>, style: &mut Style, depth: usize, runs: &mut Vec<(String, Style)>) {
    match chars.next() {
        Some('{') if depth < MAX_DEPTH => {
            let mut inner = *style;
            while chars.next_if_eq(&'}').is_none() && chars.peek().is_some() {
                read_token(chars, &mut inner, depth + 1, runs);
            }
        }
        Some(mark @ ('_' | '^')) if depth < MAX_DEPTH => {
            let rise = style.rise + if mark == '^' { 1 } else { -1 };
            read_token(chars, &mut Style { rise, ..*style }, depth + 1, runs);
        }
        Some('\\') => {
            let name: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_alphabetic)).collect();
            if name.is_empty() {
                let escaped = chars.next().map_or('\\', |c| if ",;".contains(c) { ' ' } else { c });
                return push(runs, &escaped.to_string(), *style);
            }
            chars.next_if_eq(&' ');
            let words: Vec<&str> = SYMBOLS.split_whitespace().collect();
            match (name.as_str(), words.chunks(2).find(|pair| pair[0] == name)) {
                (_, Some(pair)) => push(runs, pair[1], *style),
                ("rm", _) => style.upright = true,
                ("mathrm" | "text", _) if depth < MAX_DEPTH => {
                    read_token(chars, &mut Style { upright: true, ..*style }, depth + 1, runs)
                }
                _ => push(runs, &format!("\\{name}"), *style),
            }
        }
        Some(other) => push(runs, &other.to_string(), *style),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscript_is_small_low_and_upright() {
        let expected = concat!(
            r#"<tspan dy="0.0" font-size="10.0" font-style="oblique">ω</tspan>"#,
            r#"<tspan dy="2.5" font-size="7.2" font-style="normal">cdm</tspan>"#
        );
        assert_eq!(to_svg(r"\omega_{\rm cdm}", 10.0), expected);
        assert_eq!(to_svg(r"$\omega_\mathrm{cdm}$", 10.0), expected);
    }

    #[test]
    fn markup_and_stray_braces_stay_text() {
        assert!(to_svg(r"\rm <b>&}", 10.0).contains("&lt;b&gt;&amp;}"));
        assert!(to_svg(&"{_".repeat(100_000), 10.0).contains('{'));
    }
}
