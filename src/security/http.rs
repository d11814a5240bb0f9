//! Reading from a URL: an identity provider's, or a file's.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use host::Host;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use metadata::settings::{ListenerSettings, SettingsError};
use percent_encoding::percent_decode_str;
use protocol::quoted;
use rpc::tls::{Certificates, NameRules, Policy, Setup, Tls};

use super::sasl::Options;
use super::tls::system_trust;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 1 << 20;

pub enum Place {
    File(PathBuf),
    Server(Uri, Option<Arc<Tls>>),
}

/// What makes a request a POST.
pub struct Form {
    pub authorization: String,
    pub body: String,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Place {
    /// Blocking. As in Kafka, the login module's `options` may name a truststore for the server.
    pub fn new(
        host: &Host,
        settings: &ListenerSettings<'_>,
        key: &'static str,
        options: &Options,
    ) -> Result<Self, SettingsError> {
        let faulty = |why: &str| settings.error(key, why, "give a file:, http: or https: URL");
        let url = settings.get(key).ok_or_else(|| faulty("OAUTHBEARER needs it"))?;
        if let Some(path) = url.strip_prefix("file:") {
            let path =
                percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8_lossy();
            return Ok(Self::File(path.into_owned().into()));
        }
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|it| it.authority().is_some_and(|it| !it.as_str().contains('@')));
        let uri = uri.ok_or_else(|| faulty("that is not a URL of a host, without a user"))?;
        match uri.scheme_str() {
            Some("http") => Ok(Self::Server(uri, None)),
            Some("https") => {
                let is_own = |name: &&String| name.starts_with("ssl.key");
                if let Some(name) = options.keys().find(is_own) {
                    let why = format!(
                        "the login module has {}, but its server is shown no certificate",
                        quoted(name)
                    );
                    return Err(settings.error(key, why, "remove that option"));
                }
                let tls = trust(host, options).map_err(|why| {
                    let cure = "give the login module an option ssl.truststore.location";
                    settings.error(key, format!("its server cannot be checked: {why}"), cure)
                });
                Ok(Self::Server(uri, Some(Arc::new(tls?))))
            }
            _ => Err(faulty("its scheme is unknown")),
        }
    }

    pub async fn read(&self, host: &Host, form: Option<&Form>) -> Result<Bytes, String> {
        match self {
            Self::File(path) => {
                let (files, path) = (host.files.clone(), path.clone());
                host.blocking(move || files.read(&path))
                    .await
                    .map(Bytes::from)
                    .map_err(|it| it.to_string())
            }
            Self::Server(uri, tls) => {
                match tokio::time::timeout(PATIENCE, ask(host, uri, tls.as_deref(), form)).await {
                    Ok(outcome) => outcome.map_err(|error| error.to_string()),
                    Err(_) => Err("no reply in time".into()),
                }
            }
        }
    }
}

fn trust(host: &Host, options: &Options) -> Result<Tls, String> {
    let option = |name: &str| options.get(&format!("ssl.truststore.{name}")).map(String::as_str);
    let bytes = match (option("location"), option("certificates")) {
        (Some(path), _) => host.files.read(path.as_ref()).map_err(|error| error.to_string())?,
        (None, Some(pem)) => pem.into(),
        (None, None) => system_trust(host).ok_or("the system trusts nobody")?,
    };
    let checks_host =
        options.get("ssl.endpoint.identification.algorithm").is_none_or(|it| !it.is_empty());
    let list = |name: &str| {
        let items = options.get(name).into_iter().flat_map(|it| it.split(',')).map(str::trim);
        items.filter(|it| !it.is_empty()).map(str::to_owned).collect()
    };
    let (versions, cipher_suites) = (list("ssl.enabled.protocols"), list("ssl.cipher.suites"));
    let policy = Policy { versions, cipher_suites, checks_host, ..Policy::default() };
    let trusted = Certificates::read(&bytes, option("password"))?;
    Ok(Tls::new(Setup::new(&policy, None, Some(trusted))?, NameRules::default()))
}

async fn ask(
    host: &Host,
    uri: &Uri,
    tls: Option<&Tls>,
    form: Option<&Form>,
) -> Result<Bytes, Failure> {
    let authority = uri.authority().ok_or("the URL has no host")?;
    let name = authority.host().trim_matches(['[', ']']);
    let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let mut stream = host.network.connect(name, port).await?;
    if let Some(tls) = tls {
        stream = tls.connect(stream, name).await?;
    }
    let request = Request::builder().uri(uri.path_and_query().map_or("/", |it| it.as_str()));
    let request = request.header(HOST, authority.as_str()).header(ACCEPT, "application/json");
    let request = match form {
        None => request.body(Full::<Bytes>::default()),
        Some(Form { authorization, body }) => {
            (request.method("POST").header(AUTHORIZATION, authorization))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(body.clone().into())
        }
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let reply = sender.send_request(request?).await?;
        if !reply.status().is_success() {
            return Err(format!("it answers {}", reply.status()).into());
        }
        Ok(Limited::new(reply.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes())
    };
    tokio::select! {
        biased;
        body = exchange => body,
        Err(error) = connection => Err(error.into()),
    }
}
