//! From a listener's settings to its SASL mechanisms, and to this node's own login.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use host::Host;
use metadata::settings::{ListenerSettings, SettingsError};
use protocol::quoted;
use protocol::scram::{ITERATIONS, Scram};
use rpc::sasl::{Login, Mechanism, Mechanisms, OAUTHBEARER, PLAIN, Passwords, scram};

use super::bearer::{KeySource, OwnTokens};
use super::jaas::{self, JAAS_FILE};

const JAAS: &str = "sasl.jaas.config";
const ENABLED: &str = "sasl.enabled.mechanisms";
const KNOWN: &str = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";
const PACKAGE: &str = "org.apache.kafka.common.security";
/// Kafka's own, whose work is built in.
const BUILT_IN_CLASSES: [&str; 9] = [
    "oauthbearer.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.OAuthBearerLoginCallbackHandler",
    "oauthbearer.secured.OAuthBearerLoginCallbackHandler",
    "oauthbearer.BrokerJwtValidator",
    "oauthbearer.ClientCredentialsJwtRetriever",
    "oauthbearer.FileJwtRetriever",
    "plain.internals.PlainServerCallbackHandler",
    "scram.internals.ScramServerCallbackHandler",
];

pub type Options = BTreeMap<String, String>;

/// The key that says how this node logs in.
pub fn mechanism_key(is_quorums: bool) -> &'static str {
    if is_quorums {
        "sasl.mechanism.controller.protocol"
    } else {
        "sasl.mechanism.inter.broker.protocol"
    }
}

/// Those of the mechanism's login module. They are empty if none is configured.
fn options(
    host: &Host,
    settings: &ListenerSettings<'_>,
    mechanism: &str,
) -> Result<Options, SettingsError> {
    let known = BUILT_IN_CLASSES.map(|class| format!("{PACKAGE}.{class}"));
    let keys = [
        "sasl.server.callback.handler.class",
        "sasl.client.callback.handler.class",
        "sasl.login.callback.handler.class",
        "sasl.login.class",
        "sasl.oauthbearer.jwt.retriever.class",
        "sasl.oauthbearer.jwt.validator.class",
    ];
    settings.refuse_classes(&keys, &known.each_ref().map(String::as_str))?;
    let (key, modules) = match settings.get(JAAS) {
        Some(text) => (JAAS, jaas::parse_modules(text).map_err(str::to_owned)),
        None => (
            JAAS_FILE,
            settings
                .get(JAAS_FILE)
                .map_or(Ok(Vec::new()), |path| section(host, path, settings.name)),
        ),
    };
    let modules = modules.map_err(|why| settings.error(key, why, "correct it"))?;
    let [plain, scram, bearer] = ["plain.Plain", "scram.Scram", "oauthbearer.OAuthBearer"]
        .map(|it| format!("{PACKAGE}.{it}LoginModule"));
    let wanted = match mechanism {
        PLAIN => &plain,
        OAUTHBEARER => &bearer,
        _ => &scram,
    };
    if modules.iter().any(|it| ![&plain, &scram, &bearer].contains(&&it.class)) {
        return Err(settings.error(
            key,
            "a login module is not one of Kafka's own",
            format!("use {wanted}"),
        ));
    }
    // Kafka takes a name and a password from either of the first two.
    let other = modules.iter().find(|it| it.class != bearer && *wanted != bearer);
    Ok(modules
        .iter()
        .find(|it| it.class == *wanted)
        .or(other)
        .map(|it| it.options.clone())
        .unwrap_or_default())
}

fn section(host: &Host, path: &str, listener: &str) -> Result<Vec<jaas::Module>, String> {
    let bytes =
        host.files.read(Path::new(path)).map_err(|error| format!("it cannot be read ({error})"))?;
    let mut sections = jaas::parse_file(&String::from_utf8_lossy(&bytes))?;
    let own = sections.remove(&format!("{}.KafkaServer", listener.to_lowercase()));
    Ok(own.or_else(|| sections.remove("KafkaServer")).ok_or("it has no section KafkaServer")?)
}

fn name_and_password<'a>(
    settings: &ListenerSettings<'_>,
    options: &'a Options,
) -> Result<(&'a str, &'a str), SettingsError> {
    let both =
        options.get("username").zip(options.get("password")).map(|(name, it)| (&**name, &**it));
    both.ok_or_else(|| {
        settings.error(
            JAAS,
            "there is no name and password to log in with",
            "give the login module a username and a password",
        )
    })
}

/// Blocking.
pub fn login(
    host: &Host,
    settings: &ListenerSettings<'_>,
    is_quorums: bool,
) -> Result<Login, SettingsError> {
    let key = mechanism_key(is_quorums);
    let name = settings.get(key).unwrap_or_default();
    if ![PLAIN, OAUTHBEARER].contains(&name) && Scram::from_name(name).is_none() {
        return Err(settings.error(key, "there is no login by that mechanism", KNOWN));
    }
    let settings = &settings.for_mechanism(name);
    let options = options(host, settings, name)?;
    if name == OAUTHBEARER {
        return Ok(Login::Bearer(Box::new(OwnTokens::new(host, settings, &options)?)));
    }
    let (user, password) = name_and_password(settings, &options)?;
    Ok(match Scram::from_name(name) {
        Some(scram) => Login::Scram(scram::Client::new(scram, user, password)),
        None => Login::Plain { user: user.into(), password: password.into() },
    })
}

/// Blocking. `own_login` is the [`mechanism_key`] of a listener that nodes come by.
pub fn mechanisms(
    host: &Host,
    settings: &ListenerSettings<'_>,
    own_login: Option<&'static str>,
    key_sources: &mut Vec<KeySource>,
) -> Result<Mechanisms, SettingsError> {
    let (names, own_name) = (settings.list(ENABLED), own_login.and_then(|key| settings.get(key)));
    if let Some(own) = own_name.filter(|own| !names.iter().any(|it| it == own)) {
        return Err(settings.error(
            ENABLED,
            format!("nodes log in by {own}, which is not enabled"),
            "add it",
        ));
    } else if names.is_empty() {
        return Err(settings.error(ENABLED, "nobody could log in", KNOWN));
    }
    let (mut enabled, mut own_user) = (Vec::new(), None);
    for name in &names {
        let settings = &settings.for_mechanism(name);
        let options = options(host, settings, name)?;
        let mechanism = match (&**name, Scram::from_name(name)) {
            (PLAIN, _) => Mechanism::Plain(passwords(settings, &options)?),
            (OAUTHBEARER, _) => {
                let source = KeySource::new(host, settings, &options)?;
                let issuer = source.issuer.clone();
                key_sources.push(source);
                Mechanism::Bearer(issuer)
            }
            (_, Some(scram)) => {
                if own_name == Some(name) {
                    let (user, password) = name_and_password(settings, &options)?;
                    let credential = scram::salt_anew(scram, password, *ITERATIONS.start(), host);
                    own_user = Some((user.to_owned(), scram, Arc::new(credential)));
                }
                Mechanism::Scram(scram)
            }
            _ => {
                return Err(settings.error(
                    ENABLED,
                    format!("there is no mechanism {}", quoted(name)),
                    KNOWN,
                ));
            }
        };
        let lifetime_ms = Some(settings.number("connections.max.reauth.ms")).filter(|&ms| ms > 0);
        enabled.push((mechanism, lifetime_ms.map(Duration::from_millis)));
    }
    Ok(Mechanisms {
        enabled,
        own_user,
        decoy_key: host.random.bytes(),
        max_frame_bytes: settings.number("sasl.server.max.receive.size") as usize,
        failure_delay: Duration::from_millis(
            settings.number("connection.failed.authentication.delay.ms"),
        ),
    })
}

fn passwords(
    settings: &ListenerSettings<'_>,
    options: &Options,
) -> Result<Passwords, SettingsError> {
    let mut users =
        options.iter().filter_map(|(key, it)| Some((key.strip_prefix("user_")?, &**it))).peekable();
    match users.peek() {
        Some(_) => Ok(Passwords::new(users)),
        None => Err(settings.error(
            JAAS,
            "PLAIN has no users",
            "give PlainLoginModule an option user_NAME=\"password\" for each",
        )),
    }
}
