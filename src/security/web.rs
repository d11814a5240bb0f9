//! What guards a node's HTTP port, and how its console gets into the cluster.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use metadata::Image;
use metadata::settings::{HttpConfig, ListenerSettings, NodeConfig, Protocol, SettingsError};
use rpc::tls::{ClientAuth, Tls};

use super::{Security, Stores};

/// In whose name `listener.name.*` settings apply to the HTTP port.
const HTTP_LISTENER: &str = "HTTP";
const CONSOLE: &str = "console.enable";
const CONSOLE_LISTENER: &str = "console.listener.name";

#[derive(Default)]
pub struct Web {
    pub tls: Option<Arc<Tls>>,
    pub needs_certificate: bool,
    pub console: Option<ConsoleWay>,
}

/// The console is a client of this listener, under the name of whoever looks at it.
pub struct ConsoleWay {
    pub listener: String,
    pub tls: Option<Arc<Tls>>,
    /// Empty on a cluster that is open to all.
    pub mechanisms: Vec<String>,
}

impl Security {
    /// Blocking. It comes after the listeners' gates.
    pub(super) fn read_web(
        &mut self,
        config: &NodeConfig,
        asked: &RefCell<BTreeSet<String>>,
    ) -> Result<(), SettingsError> {
        let (Some(http), image) = (&config.http, Image::default()) else { return Ok(()) };
        if http.has_tls {
            let settings = ListenerSettings::new(image.layers(config), HTTP_LISTENER, asked);
            let stores = Stores::load(
                &self.host,
                &settings,
                Protocol { has_tls: true, has_sasl: false },
                false,
            )?;
            self.web.tls = Some(stores.for_serving(&settings)?);
            self.web.needs_certificate = stores.policy.client_auth == ClientAuth::Required;
            self.stores.push(stores);
        }
        if http.has_console {
            let listener = self.console_listener(config, http)?;
            let settings = ListenerSettings::new(image.layers(config), &listener, asked);
            let stores = self.stores.iter().find(|it| it.listener == listener);
            let tls = stores.map(|it| it.for_dialling(&settings)).transpose()?;
            let has_login = self.has_sasl(&listener);
            if has_login && tls.is_some() && !http.has_tls {
                let cause = format!(
                    "{listener} keeps passwords and records under TLS, and the console would not"
                );
                return Err(config.settings.error(CONSOLE, cause, "set http.tls.enable=true"));
            }
            if stores.is_some_and(|it| it.policy.client_auth == ClientAuth::Required)
                && !self.web.needs_certificate
            {
                let cause = format!(
                    "{listener} requires client certificates, and the console would lend users this node's"
                );
                return Err(config.settings.error(
                    CONSOLE,
                    cause,
                    "set listener.name.http.ssl.client.auth=required",
                ));
            }
            let mechanisms =
                if has_login { settings.list("sasl.enabled.mechanisms") } else { Vec::new() };
            self.web.console = Some(ConsoleWay { listener, tls, mechanisms });
        }
        Ok(())
    }

    /// Only SASL can carry a user's name. By any other way the console would have the node's rights.
    fn console_listener(
        &self,
        config: &NodeConfig,
        http: &HttpConfig,
    ) -> Result<String, SettingsError> {
        let mut names = config.advertised.iter().map(|it| &it.name);
        let is_secured =
            config.security.has_authorizer || names.clone().any(|it| self.authenticates(it));
        let (key, chosen) = match &http.console_listener {
            Some(wanted) => (CONSOLE_LISTENER, names.find(|&it| it == wanted)),
            None => (CONSOLE, names.clone().find(|it| self.has_sasl(it)).or(names.next())),
        };
        match chosen {
            None => Err(config.settings.error(
                key,
                "this broker advertises no such listener",
                "name one that it does",
            )),
            Some(name) if is_secured && !self.has_sasl(name) => {
                let cause = format!(
                    "on a secured cluster the console needs a login, and {name} has no SASL"
                );
                Err(config.settings.error(
                    key,
                    cause,
                    "give it a listener with SASL, or turn it off",
                ))
            }
            Some(name) => Ok(name.clone()),
        }
    }
}
