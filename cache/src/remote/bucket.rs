//! Named bytes in S3 or in a folder, through `object_store`, as blocking calls.

use std::error::Error as _;
use std::sync::OnceLock;

use futures_util::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use super::aws;
use crate::{Error, Result};

pub struct Bucket {
    /// It holds no credentials.
    pub address: String,
    store: Box<dyn ObjectStore>,
    runtime: tokio::runtime::Runtime,
    secrets: Vec<String>,
    /// The first error that outlasted its retries. Later requests fail with it at once.
    failure: OnceLock<String>,
}

/// The content of an XML element.
fn element<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0)
}

/// S3's errors quote the request's signature and token, so only their code and message are kept.
fn describe(error: &object_store::Error, secrets: &[String]) -> String {
    let mut text = error.to_string();
    if let Some(code) = element(&text, "Code") {
        text = format!("{code}: {}", element(&text, "Message").unwrap_or_default());
    } else if let Some(cause) = std::iter::successors(error.source(), |&cause| cause.source()).last()
        && !text.contains(&cause.to_string())
    {
        text += &format!(": {cause}");
    }
    secrets.iter().fold(text, |text, secret| text.replace(secret, "[hidden]"))
}

/// A store, and the secrets that its errors must not show.
type Opened = (Box<dyn ObjectStore>, Vec<String>);

/// `place` is `BUCKET` or `BUCKET/FOLDER`.
fn open_s3(place: &str) -> std::result::Result<Opened, String> {
    let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let prefix = object_store::path::Path::parse(prefix).map_err(|error| error.to_string())?;
    let (builder, secrets) = aws::settings(&|name| std::env::var(name).ok())?;
    let s3 = builder.with_bucket_name(name).build().map_err(|error| describe(&error, &secrets))?;
    Ok((Box::new(PrefixStore::new(s3, prefix)), secrets))
}

fn open_folder(path: &str, for_writing: bool) -> std::result::Result<Opened, String> {
    let found = if for_writing { std::fs::create_dir_all(path) } else { std::fs::read_dir(path).map(drop) };
    found.map_err(|error| error.to_string())?;
    let folder = LocalFileSystem::new_with_prefix(path).map_err(|error| error.to_string())?;
    Ok((Box::new(folder), vec![]))
}

/// Whether what follows an address's scheme has a query, a user or a port.
fn may_hold_keys(place: &str) -> bool {
    place.contains('?') || place.split('/').next().is_some_and(|host| host.contains(['@', ':']))
}

impl Bucket {
    /// A folder is made only if it is `for_writing`.
    pub fn open(address: &str, for_writing: bool) -> Result<Self> {
        let refuse = |cause: String| Error::Remote { address: address.into(), cause };
        let opened = match address.split_once("://") {
            Some((_, place)) if may_hold_keys(place) => {
                let cause = "write it as s3://BUCKET/FOLDER. Keys and the server go in the AWS settings, \
                             such as AWS_ENDPOINT_URL";
                return Err(Error::Remote { address: "address".into(), cause: cause.into() });
            }
            Some((scheme, place))
                if scheme.eq_ignore_ascii_case("s3") && !place.starts_with('/') && !place.is_empty() =>
            {
                open_s3(place)
            }
            Some(_) => Err("a remote is s3://BUCKET/FOLDER, or the path of a folder".into()),
            None => open_folder(address, for_writing),
        };
        let (store, secrets) = opened.map_err(refuse)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        Ok(Self {
            address: address.into(),
            store,
            runtime: runtime.map_err(|error| refuse(error.to_string()))?,
            secrets,
            failure: OnceLock::new(),
        })
    }

    fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let cause = match self.failure.get() {
            Some(earlier) => earlier,
            None => match self.runtime.block_on(request) {
                Ok(answer) => return Ok(answer),
                Err(error) => self.failure.get_or_init(|| describe(&error, &self.secrets)),
            },
        };
        Err(Error::Remote { address: self.address.clone(), cause: cause.clone() })
    }

    fn if_present<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        self.call(async {
            match request.await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    /// One of over `most_bytes` is not downloaded, and comes back empty.
    pub fn get(&self, name: &str, most_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.if_present(async {
            let found = self.store.get(&name.into()).await?;
            Ok(if found.meta.size > most_bytes { vec![] } else { found.bytes().await?.into() })
        })
    }

    pub fn size(&self, name: &str) -> Result<Option<u64>> {
        self.if_present(async { Ok(self.store.head(&name.into()).await?.size) })
    }

    /// It appears whole or not at all.
    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.call(async { self.store.put(&name.into(), bytes.into()).await.map(drop) })
    }

    /// The first `most` names below a folder.
    pub fn list(&self, folder: &str, most: usize) -> Result<Vec<String>> {
        self.call(async {
            let entries = self.store.list(Some(&folder.into())).take(most);
            entries.map_ok(|entry| entry.location.to_string()).try_collect().await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_the_servers_message_and_no_credential() {
        let said = |text: &str| {
            describe(&object_store::Error::Generic { store: "S3", source: text.into() }, &["AKIA1".into()])
        };
        let body = "403: <Error><Code>ExpiredToken</Code><Message>AKIA1 has expired.</Message><Token-0>abc</Token-0></Error>";
        assert_eq!(said(body), "ExpiredToken: [hidden] has expired.");
        assert_eq!(said("no key AKIA1"), "Generic S3 error: no key [hidden]");
    }
}
