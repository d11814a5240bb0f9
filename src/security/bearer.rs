//! What OAUTHBEARER needs of an identity provider: its key set, and this node's own tokens.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use host::{BoxFuture, Host};
use metadata::settings::{ListenerSettings, SettingsError};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rpc::sasl::{Issuer, KeySet, Tokens};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::http::{Form, Place};
use super::sasl::Options;

const KEYS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
/// Anyone can name an unknown key, and must not have the provider asked all the time.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const FILE_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct KeySource {
    pub issuer: Arc<Issuer>,
    listener: String,
    place: Place,
    interval: Duration,
    first_backoff: Duration,
    patience: Duration,
}

impl KeySource {
    /// Blocking. It has no keys before [`Self::load`].
    pub fn new(
        host: &Host,
        settings: &ListenerSettings<'_>,
        options: &Options,
    ) -> Result<Self, SettingsError> {
        let place = Place::new(host, settings, KEYS_URL, options)?;
        let (name, audience) =
            ("sasl.oauthbearer.expected.issuer", "sasl.oauthbearer.expected.audience");
        for (key, waiver) in [
            (name, "sasl.oauthbearer.allow.unverified.issuer"),
            (audience, "sasl.oauthbearer.allow.unverified.audience"),
        ] {
            if settings.get(waiver) != Some("true") && settings.get(key).is_none() {
                let cure = format!("set it, or set {waiver}=true");
                return Err(settings.error(
                    key,
                    "tokens that are meant for others would be taken",
                    cure,
                ));
            }
        }
        let issuer = Arc::new(Issuer {
            keys: KeySet::default().into(),
            misses_key: Default::default(),
            name: settings.get(name).map(str::to_owned),
            audiences: settings.list(audience),
            subject_claim: settings
                .get("sasl.oauthbearer.sub.claim.name")
                .unwrap_or("sub")
                .to_owned(),
            clock_skew: Duration::from_secs(settings.number("sasl.oauthbearer.clock.skew.seconds")),
        });
        let millis = |key| Duration::from_millis(settings.number(key).max(1));
        Ok(Self {
            issuer,
            listener: settings.name.to_owned(),
            place,
            interval: millis("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
            first_backoff: millis("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
            patience: millis("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
        })
    }

    pub async fn load(&self, host: &Host) -> Result<(), String> {
        let (mut backoff, start) = (self.first_backoff, Instant::now());
        let read = loop {
            match self.place.read(host, None).await {
                Err(_)
                    if matches!(self.place, Place::Server(..))
                        && start.elapsed() + backoff < self.patience =>
                {
                    sleep(backoff).await;
                    backoff *= 2;
                }
                read => break read,
            }
        };
        let keys = read.and_then(|json| KeySet::parse(&json)).map_err(|why| {
            format!(
                "for listener {}, the key set cannot be read: {why}; check {KEYS_URL}",
                self.listener
            )
        })?;
        if *self.issuer.keys.read() != keys {
            *self.issuer.keys.write() = keys;
            info!("listener {} has a new key set for tokens", self.listener);
        }
        Ok(())
    }

    pub async fn refresh(self, host: Host) {
        let (least, most) = match self.place {
            Place::File(_) => (FILE_REFRESH_INTERVAL, FILE_REFRESH_INTERVAL),
            Place::Server(..) => (MIN_REFRESH_INTERVAL.min(self.interval), self.interval),
        };
        let mut failure = None;
        loop {
            let rest = if failure.is_some() { Duration::ZERO } else { most - least };
            let _ = timeout(rest, self.issuer.misses_key.notified()).await;
            let earlier = std::mem::replace(&mut failure, self.load(&host).await.err());
            if let Some(why) = failure.as_ref().filter(|_| failure != earlier) {
                warn!("keeping the old keys: {why}");
            }
            sleep(least).await;
        }
    }
}

pub struct OwnTokens {
    host: Host,
    place: Place,
    /// `None` for a file, which holds the token itself.
    form: Option<Form>,
    /// With the time until which it is used.
    latest: Mutex<Option<(String, Instant)>>,
}

impl OwnTokens {
    /// Blocking.
    pub fn new(
        host: &Host,
        settings: &ListenerSettings<'_>,
        options: &Options,
    ) -> Result<Self, SettingsError> {
        const ID: &str = "sasl.oauthbearer.client.credentials.client.id";
        let place = Place::new(host, settings, "sasl.oauthbearer.token.endpoint.url", options)?;
        let either =
            |key, option: &str| settings.get(key).or(options.get(option).map(String::as_str));
        let secret = either("sasl.oauthbearer.client.credentials.client.secret", "clientSecret");
        let form = match (&place, either(ID, "clientId").zip(secret)) {
            (Place::File(_), _) => None,
            (_, None) => {
                return Err(settings.error(
                    ID,
                    "this node cannot ask for a token",
                    "set it, and the secret",
                ));
            }
            (_, Some((id, secret))) => {
                let scope = either("sasl.oauthbearer.scope", "scope");
                let scope =
                    scope.map(|it| format!("&scope={}", utf8_percent_encode(it, NON_ALPHANUMERIC)));
                Some(Form {
                    authorization: format!(
                        "Basic {}",
                        BASE64_STANDARD.encode(format!("{id}:{secret}"))
                    ),
                    body: format!("grant_type=client_credentials{}", scope.unwrap_or_default()),
                })
            }
        };
        Ok(Self { host: host.clone(), place, form, latest: Mutex::default() })
    }
}

impl Tokens for OwnTokens {
    fn token(&self) -> BoxFuture<'_, Result<String, String>> {
        Box::pin(async {
            if let Some((token, _)) = self.latest.lock().clone().filter(|it| Instant::now() < it.1)
            {
                return Ok(token);
            }
            let read = self.place.read(&self.host, self.form.as_ref()).await;
            let bytes = read.map_err(|why| format!("there is no token: {why}"))?;
            if self.form.is_none() {
                return Ok(String::from_utf8_lossy(&bytes).trim().to_owned());
            }
            let reply: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let token =
                reply["access_token"].as_str().ok_or("the provider's reply has no access_token")?;
            let seconds = reply["expires_in"].as_u64().unwrap_or(0).min(u32::MAX.into());
            *self.latest.lock() =
                Some((token.to_owned(), Instant::now() + Duration::from_secs(seconds) / 2));
            Ok(token.to_owned())
        })
    }
}
