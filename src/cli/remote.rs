//! The flags by which a command finds a cluster, and the client that they give.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use client::{Client, Gathered, Options};
use host::Host;
use metadata::settings::parse_address;
use protocol::Address;
use tidemark::config::read_properties;
use tidemark::security::client_passage;

use super::Outcome;
use super::output::{Style, warn};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";
const DEFAULT_PORT: u16 = 9092;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub style: Style,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// Brokers to ask first [default: the file's bootstrap.servers, or 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT,...",
        env = "TIDEMARK_BOOTSTRAP_SERVER"
    )]
    bootstrap_server: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL
    #[arg(short = 'F', long, global = true, value_name = "FILE", env = "TIDEMARK_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
    /// How long to wait for a reply, or for a fail-over [default: 20s]
    #[arg(long, global = true, value_name = "TIME", value_parser = super::values::patience)]
    timeout: Option<Duration>,
}

/// Runs `work` on this thread.
pub fn with_host<T>(work: impl AsyncFnOnce(Host) -> Outcome<T>) -> Outcome<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async { work(host::os::host(Default::default())?).await });
    // A name that is still being resolved must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}

impl Remote {
    pub fn run<T>(&self, work: impl AsyncFnOnce(Arc<Client>) -> Outcome<T>) -> Outcome<T> {
        with_host(async |host| {
            work(Arc::new(Client::new(host.clone(), self.options(&host)?))).await
        })
    }

    fn options(&self, host: &Host) -> Outcome<Options> {
        let entries =
            self.command_config.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        let mut properties = BTreeMap::from_iter(entries.into_iter().map(|it| (it.key, it.value)));
        let file = self.command_config.clone().unwrap_or_default();
        let passage = client_passage(host, &mut properties)
            .map_err(|why| format!("{}: {why}", file.display()))?;
        let listed = properties.remove("bootstrap.servers");
        let servers = self.bootstrap_server.clone().or(listed).unwrap_or(DEFAULT_BOOTSTRAP.into());
        let client_id = properties.remove("client.id").unwrap_or("tidemark".into());
        if !properties.is_empty() {
            warn(format!(
                "{}: ignoring {}",
                file.display(),
                Vec::from_iter(properties.into_keys()).join(", ")
            ));
        }
        let has = |word: &str| {
            servers
                .to_uppercase()
                .split(',')
                .any(|it| it.split_once("://").is_some_and(|it| it.0.contains(word)))
        };
        if (has("SSL") && passage.tls.is_none()) || (has("SASL") && passage.login.is_none()) {
            return Err(format!("{servers} names a protocol that is not set up; give its security.protocol with --command-config").into());
        }
        let bootstrap = servers.split(',').map(address).collect::<Outcome<_>>()?;
        Ok(Options {
            bootstrap,
            passage,
            client_id,
            patience: self.timeout.unwrap_or(DEFAULT_PATIENCE),
        })
    }
}

/// What can be had during a fail-over is shown, with a warning.
pub fn in_part<T>(Gathered { found, error }: Gathered<T>) -> Outcome<T> {
    match error {
        Some(error) if !error.is_passing() => return Err(error.into()),
        error => {
            error.into_iter().for_each(|error| warn(format!("some figures are missing: {error}")))
        }
    }
    Ok(found)
}

/// Kafka's tools also take a protocol in front.
fn address(text: &str) -> Outcome<Address> {
    let bare = text.trim().split_once("://").map_or(text.trim(), |it| it.1);
    let address = parse_address(&if bare.contains(':') {
        bare.to_owned()
    } else {
        format!("{bare}:{DEFAULT_PORT}")
    });
    Ok(address
        .filter(|it| !it.host.is_empty())
        .ok_or(format!("{text:?} is not a broker's address; write it as host:port"))?)
}
