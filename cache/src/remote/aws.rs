//! The usual AWS settings: environment variables, then a profile in `~/.aws`.

use std::path::PathBuf;
use std::time::Duration;

use ini::{Ini, ParseOption};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};

const CREDENTIALS: [(Key, &str); 3] = [
    (Key::AccessKeyId, "aws_access_key_id"),
    (Key::SecretAccessKey, "aws_secret_access_key"),
    (Key::Token, "aws_session_token"),
];
/// Each says where a role's credentials are to be had.
const ROLES: [(Key, &str); 3] = [
    (Key::WebIdentityTokenFile, "aws_web_identity_token_file"),
    (Key::ContainerCredentialsRelativeUri, "aws_container_credentials_relative_uri"),
    (Key::ContainerCredentialsFullUri, "aws_container_credentials_full_uri"),
];
const PASSED_ON: [(Key, &str); 4] = [
    (Key::RoleArn, "aws_role_arn"),
    (Key::ContainerAuthorizationTokenFile, "aws_container_authorization_token_file"),
    (Key::VirtualHostedStyleRequest, "aws_virtual_hosted_style_request"),
    (Key::RequestPayer, "aws_request_payer"),
];
/// With the back-off below, they span about a minute.
const ATTEMPTS: usize = 16;

/// Reads an environment variable.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The profile's entries in the credentials file, then in the config file.
fn profile(variable: Variables) -> Result<Vec<(String, String)>, String> {
    let (chosen, mut entries) = (variable("AWS_PROFILE"), Vec::new());
    let name = chosen.as_deref().unwrap_or("default");
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    for (own, usual, section) in [
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", name),
        ("AWS_CONFIG_FILE", ".aws/config", &in_config),
    ] {
        let path =
            variable(own).map(PathBuf::from).or_else(|| Some(PathBuf::from(variable("HOME")?).join(usual)));
        let Some(path) = path.filter(|path| path.exists()) else { continue };
        let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
        let file = Ini::load_from_file_opt(&path, options)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        entries.extend(
            file.section(Some(section))
                .into_iter()
                .flatten()
                .map(|(key, value)| (key.to_lowercase(), value.to_owned())),
        );
    }
    match chosen {
        Some(name) if entries.is_empty() => {
            Err(format!("AWS_PROFILE is `{name}`, but the AWS files have no such profile"))
        }
        _ => Ok(entries),
    }
}

fn check_endpoint(endpoint: &str) -> Result<(), String> {
    match url::Url::parse(endpoint) {
        Ok(url)
            if url.scheme().starts_with("http") && url.username().is_empty() && url.password().is_none() =>
        {
            Ok(())
        }
        _ => Err("the AWS endpoint must be http://HOST or https://HOST, with no keys in it".into()),
    }
}

fn retries(variable: Variables) -> Result<RetryConfig, String> {
    let attempts = variable("AWS_MAX_ATTEMPTS")
        .map_or(Ok(ATTEMPTS), |text| text.parse())
        .map_err(|_| "AWS_MAX_ATTEMPTS must be a whole number")?;
    Ok(RetryConfig {
        backoff: BackoffConfig {
            init_backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(8),
            base: 3.0,
        },
        max_retries: attempts.saturating_sub(1),
        retry_timeout: Duration::from_secs(1200),
    })
}

/// Also returns what must never be shown.
pub fn settings(variable: Variables) -> Result<(AmazonS3Builder, Vec<String>), String> {
    // CI systems set a secret that is not available to nothing.
    let variable = &|name: &str| variable(name).filter(|value| !value.trim().is_empty());
    let (entries, from_shell) = (profile(variable)?, |name: &str| variable(&name.to_uppercase()));
    let from_file = |name: &str| entries.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone());
    let has_own_keys = from_shell("aws_access_key_id").is_some();
    let credentials =
        CREDENTIALS.map(|(key, name)| (key, if has_own_keys { from_shell(name) } else { from_file(name) }));
    let secrets = Vec::from_iter(
        credentials
            .iter()
            .filter_map(|(_, value)| Some(value.as_ref()?.trim().to_owned()))
            .filter(|secret| !secret.is_empty()),
    );
    let endpoint = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"]
        .into_iter()
        .find_map(from_shell)
        .or_else(|| from_file("endpoint_url"));
    endpoint.as_deref().map_or(Ok(()), check_endpoint)?;
    if secrets
        .iter()
        .any(|secret| !secret.chars().all(|character| character.is_ascii_graphic() || character == ' '))
    {
        return Err("the AWS keys have a character that is not printable ASCII".into());
    }
    let is_plain_http = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
    // A machine's own role is used only on request, since off EC2 that search ends in a long time-out.
    let has_role = ROLES.iter().any(|(_, name)| from_shell(name).is_some())
        || variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let region =
        ["aws_region", "aws_default_region"].into_iter().find_map(from_shell).or_else(|| from_file("region"));
    let chosen = [
        (Key::Region, region),
        (Key::Endpoint, endpoint),
        (Key::SkipSignature, Some((secrets.is_empty() && !has_role).to_string())),
        (Key::Client(ClientConfigKey::AllowHttp), Some(is_plain_http.to_string())),
        (Key::Client(ClientConfigKey::Timeout), Some("10min".into())),
    ];
    let mut builder = AmazonS3Builder::new().with_retry(retries(variable)?);
    let passed_on = ROLES.into_iter().chain(PASSED_ON).map(|(key, name)| (key, from_shell(name)));
    for (key, value) in passed_on.chain(credentials).chain(chosen) {
        if let Some(value) = value {
            builder = builder.with_config(key, value.trim());
        }
    }
    Ok((builder, secrets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_come_before_a_profile_and_no_keys_means_unsigned() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let credentials = "\u{feff}[lab]\r\nAWS_ACCESS_KEY_ID = id\r\naws_secret_access_key=a/b+c=\r\naws_session_token = old\r\n";
        std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
        std::fs::write(
            home.path().join(".aws/config"),
            "[profile lab]\nregion = eu-west-1\ns3 =\n  addressing_style = path\n",
        )
        .unwrap();
        let found = |variables: &[(&str, &str)]| {
            let home = [("HOME", home.path().to_str().unwrap())];
            let (builder, _) = settings(&|name| {
                variables.iter().chain(&home).find(|pair| pair.0 == name).map(|pair| pair.1.into())
            })?;
            let values =
                [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::Region, Key::SkipSignature];
            Ok::<_, String>(values.map(|key| builder.get_config_value(&key).unwrap_or_default()).join(" "))
        };
        assert_eq!(found(&[("AWS_ACCESS_KEY_ID", "")]).unwrap(), "    true");
        assert_eq!(found(&[("AWS_PROFILE", "lab")]).unwrap(), "id a/b+c= old eu-west-1 false");
        let own = [
            ("AWS_PROFILE", "lab"),
            ("AWS_ACCESS_KEY_ID", "x"),
            ("AWS_SECRET_ACCESS_KEY", "y\n"),
            ("AWS_REGION", "z"),
        ];
        assert_eq!(found(&own).unwrap(), "x y  z false");
        assert!(found(&[("AWS_PROFILE", "typo")]).unwrap_err().contains("no such profile"));
        assert!(found(&[("AWS_ENDPOINT_URL", "localhost:9000")]).unwrap_err().contains("http://HOST"));
    }
}
