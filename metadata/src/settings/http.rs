//! The settings for metrics, health checks and the console.

use protocol::Address;

use super::listeners::parse_address;
use super::{Settings, SettingsError};

const LISTEN: &str = "http.listen";
const CONSOLE: &str = "console.enable";
const CONSOLE_LISTENER: &str = "console.listener.name";

#[derive(Clone, Debug)]
pub struct HttpConfig {
    pub bind: Address,
    pub has_tls: bool,
    pub has_console: bool,
    pub console_listener: Option<String>,
}

impl HttpConfig {
    /// `None` if the node serves no HTTP.
    pub(super) fn new(settings: &Settings, is_broker: bool) -> Result<Option<Self>, SettingsError> {
        let (has_tls, has_console) = (settings.get("http.tls.enable"), settings.get(CONSOLE));
        let console_listener =
            Some(settings.text(CONSOLE_LISTENER).to_uppercase()).filter(|it| !it.is_empty());
        if has_console && !is_broker {
            return Err(settings.error(
                CONSOLE,
                "only a broker serves the console",
                "set it on a broker",
            ));
        } else if console_listener.is_some() && !has_console {
            return Err(settings.error(
                CONSOLE_LISTENER,
                "the console is off",
                "set console.enable=true",
            ));
        }
        let cure = "write it as host:port, such as 127.0.0.1:9640";
        match settings.text(LISTEN) {
            "" if has_tls || has_console => {
                Err(settings.error(LISTEN, "the console and HTTPS need it", cure))
            }
            "" => Ok(None),
            text => match parse_address(text) {
                Some(bind) => Ok(Some(Self { bind, has_tls, has_console, console_listener })),
                None => Err(settings.error(LISTEN, "that is not an address", cure)),
            },
        }
    }
}
