//! The settings for TLS, SASL, ACLs and quotas.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use protocol::scram::{Credential, Scram};
use protocol::{ErrorCode, Refusal, Sender};

use super::key::{Kind, Support};
use super::table::{self, BROKER};
use super::{Layers, Settings, SettingsError};

/// These can be changed while a broker runs. Passwords cannot, as the metadata is no place for them.
pub(super) const STORE_KEYS: [&str; 4] = [
    "ssl.keystore.location",
    "ssl.keystore.type",
    "ssl.truststore.location",
    "ssl.truststore.type",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaWindows {
    pub count: u32,
    pub length_ms: u64,
}

pub type InitialUser = (String, Scram, Arc<Credential>);

#[derive(Clone, Debug)]
pub struct SecurityConfig {
    /// Of every listener that the settings name, on this node or on others.
    pub protocols: BTreeMap<String, Protocol>,
    pub has_authorizer: bool,
    super_users: BTreeSet<String>,
    allows_unguarded: bool,
    pub quota_windows: QuotaWindows,
    pub mutation_windows: QuotaWindows,
    /// Those given to `tidemark format`, for a controller that founds the cluster.
    pub initial_users: Vec<InitialUser>,
}

impl SecurityConfig {
    pub(super) fn new(
        settings: &Settings,
        protocols: BTreeMap<String, Protocol>,
    ) -> Result<Self, SettingsError> {
        let super_users = settings.text("super.users").split(';').map(str::trim);
        let super_users =
            BTreeSet::from_iter(super_users.filter(|it| !it.is_empty()).map(str::to_owned));
        let has_authorizer = !settings.text("authorizer.class.name").is_empty();
        if has_authorizer && !super_users.iter().all(|it| it.contains(':')) {
            return Err(settings.error(
                "super.users",
                "that is not a list of principals",
                "write it as User:one;User:two",
            ));
        }
        let windows = |count, seconds| QuotaWindows {
            count: settings.get(count),
            length_ms: settings.get::<u64>(seconds) * 1000,
        };
        Ok(Self {
            protocols,
            has_authorizer,
            super_users,
            allows_unguarded: settings.get("allow.everyone.if.no.acl.found"),
            quota_windows: windows("quota.window.num", "quota.window.size.seconds"),
            mutation_windows: windows(
                "controller.quota.window.num",
                "controller.quota.window.size.seconds",
            ),
            initial_users: Vec::new(),
        })
    }

    /// Whether the ACLs have a say in what the sender does.
    pub fn restricts(&self, sender: &Sender) -> bool {
        self.has_authorizer && !self.super_users.contains(&*sender.principal)
    }

    /// ACLs that nothing enforces would only mislead.
    pub fn require_authorizer(&self) -> Result<(), Refusal> {
        let why =
            "There is no authorizer: set authorizer.class.name on every node, controllers first.";
        self.has_authorizer.then_some(()).ok_or_else(|| ErrorCode::SECURITY_DISABLED.because(why))
    }

    pub fn has_super_users(&self) -> bool {
        !self.super_users.is_empty()
    }

    pub(crate) fn allows_unguarded(&self) -> bool {
        self.allows_unguarded
    }
}

/// Whether a key can be set for one listener, and some for one of its SASL mechanisms.
pub(super) fn is_for_listeners(key: &str) -> bool {
    key.starts_with("ssl.") || key.starts_with("sasl.") || key == "connections.max.reauth.ms"
}

/// The settings as one listener sees them: those behind its prefix come before the general ones.
#[derive(Clone)]
pub struct ListenerSettings<'a> {
    layers: Layers<'a>,
    pub name: &'a str,
    /// Strongest first.
    prefixes: Vec<String>,
    /// The names that have been asked for.
    asked: &'a RefCell<BTreeSet<String>>,
}

impl<'a> ListenerSettings<'a> {
    /// A client's have an empty name.
    pub fn new(layers: Layers<'a>, name: &'a str, asked: &'a RefCell<BTreeSet<String>>) -> Self {
        let prefixes = vec![format!("listener.name.{}.", name.to_lowercase()), String::new()];
        Self { layers, name, prefixes, asked }
    }

    pub fn for_mechanism(&self, mechanism: &str) -> Self {
        let mut narrowed = self.clone();
        narrowed.prefixes.insert(0, format!("{}{}.", self.prefixes[0], mechanism.to_lowercase()));
        narrowed
    }

    /// The name under which the key is set, and the value.
    fn find(&self, key: &'static str) -> Option<(&'a String, &'a String)> {
        let Layers { node, cluster, broker } = self.layers;
        let layers = [broker, cluster, &node.values];
        let layers = if STORE_KEYS.contains(&key) { &layers[..] } else { &layers[2..] };
        let found = self.prefixes.iter().find_map(|prefix| {
            // Kafka ignores a prefix in capitals, which could leave a listener open.
            let name = format!("{prefix}{key}");
            layers.iter().find_map(|layer| layer.iter().find(|it| it.0.eq_ignore_ascii_case(&name)))
        });
        found.inspect(|it| _ = self.asked.borrow_mut().insert(it.0.clone()))
    }

    /// `None` if it is empty.
    pub fn get(&self, key: &'static str) -> Option<&'a str> {
        let value = self.find(key).map(|it| it.1.trim()).or(BROKER.row(key).default);
        value.filter(|it| !it.is_empty())
    }

    pub fn list(&self, key: &'static str) -> Vec<String> {
        super::key::items(self.get(key).unwrap_or_default()).map(str::to_owned).collect()
    }

    /// 0 if it is negative.
    pub fn number(&self, key: &'static str) -> u64 {
        self.get(key).and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub fn is_set_for_listener(&self, key: &'static str) -> bool {
        self.find(key).is_some_and(|it| it.0 != key)
    }

    /// For keys that name Java classes: only the default and those `known` can be honoured.
    pub fn refuse_classes(
        &self,
        keys: &[&'static str],
        known: &[&str],
    ) -> Result<(), SettingsError> {
        let is_foreign = |&&key: &&&'static str| {
            self.get(key)
                .is_some_and(|it| Some(it) != BROKER.row(key).default && !known.contains(&it))
        };
        keys.iter().find(is_foreign).map_or(Ok(()), |key| {
            Err(self.error(key, "Java classes cannot be loaded", "remove it if you can do without"))
        })
    }

    pub fn error(
        &self,
        key: &'static str,
        cause: impl AsRef<str>,
        cure: impl Into<String>,
    ) -> SettingsError {
        let (name, value) =
            self.find(key).map_or((key, BROKER.row(key).default), |it| (it.0, Some(it.1)));
        let is_secret = |it: &str| {
            BROKER.row(key).kind == Kind::Password || (key.ends_with(".url") && it.contains('@'))
        };
        let value = value.map(|it| if is_secret(it) { "[hidden]" } else { it });
        let cause = match self.name {
            "" => cause.as_ref().to_owned(),
            listener => format!("for listener {listener}, {}", cause.as_ref()),
        };
        SettingsError::new(name, value, cause, cure)
    }
}

impl Settings {
    /// The security settings that would have an effect somewhere, and are not among those `asked` for.
    pub fn unused_for_security<'a>(
        &'a self,
        asked: &'a BTreeSet<String>,
    ) -> impl Iterator<Item = &'a str> {
        let has_authorizer = !self.text("authorizer.class.name").is_empty();
        let is_idle = move |name: &&String| match table::broker_key(name) {
            Some(key) if ["super.users", "allow.everyone.if.no.acl.found"].contains(&key.name) => {
                !has_authorizer
            }
            Some(key)
                if is_for_listeners(key.name) || key.name == "java.security.auth.login.config" =>
            {
                matches!(key.support, Support::Honoured(_)) && !asked.contains(*name)
            }
            _ => false,
        };
        self.values.keys().filter(is_idle).map(String::as_str)
    }
}
