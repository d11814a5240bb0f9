//! `tidemark format`

use std::io;
use std::path::PathBuf;

use host::os::SocketOptions;
use metadata::settings::{NodeConfig, Voter};
use protocol::Uuid;
use tidemark::Directories;

use super::{first_user, load_settings, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The id that all nodes of the cluster share: any string
    #[arg(long, short = 't', value_name = "ID", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_id: String,
    /// The node's properties file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Succeed even if a directory is already formatted for this cluster
    #[arg(long, short = 'g')]
    ignore_formatted: bool,
    /// Found a quorum with this controller as its only voter
    #[arg(long, short, group = "quorum")]
    standalone: bool,
    /// Found a quorum with these voters, each as id@host:port:directory-id
    #[arg(long, short = 'I', value_name = "LIST", group = "quorum")]
    initial_controllers: Option<String>,
    /// Found no quorum, but find one through controller.quorum.bootstrap.servers
    #[arg(long, short = 'N', group = "quorum")]
    no_initial_controllers: bool,
    /// Found the cluster with a SCRAM user: 'SCRAM-SHA-512=[name=admin,password=secret]'. Give it to every controller
    #[arg(long, short = 'S', value_name = "USER")]
    add_scram: Vec<String>,
}

pub fn run(arguments: Arguments) -> io::Result<()> {
    let config = load_settings(arguments.config.clone(), Vec::new())?.config;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let _entered = runtime.enter();
    let host = host::os::host(SocketOptions::default())?;
    let founding = founding(&arguments, &config, &host.network.host_name());
    let founding = founding.map_err(io::Error::other)?;
    let users = arguments.add_scram.iter().map(|text| first_user::parse(text, &host));
    let users: Vec<_> = users.collect::<Result<_, _>>().map_err(io::Error::other)?;
    let mut directories = Directories::lock(&host, &config)?.require_all()?;
    if directories.cluster_id() == Some(&arguments.cluster_id) && !arguments.ignore_formatted {
        return Err(io::Error::other(
            "this node's data is already formatted: start it with `tidemark server`, or pass --ignore-formatted",
        ));
    }
    if let Some(Founding { voters, directory_id }) = founding
        && !directories.set_founders(&voters, directory_id)?
    {
        say(
            "The choice of initial controllers has no effect, as metadata.log.dir is formatted already",
        );
    }
    if !users.is_empty() && !directories.set_initial_users(users)? {
        say("--add-scram has no effect, as this node is no controller or is formatted already");
    }
    for path in directories.format(&arguments.cluster_id)? {
        say(&format!(
            "Formatted {} for node {} of cluster {}",
            path.display(),
            config.node_id,
            arguments.cluster_id
        ));
    }
    Ok(())
}

struct Founding {
    voters: Vec<Voter>,
    directory_id: Option<Uuid>,
}

/// `None` leaves it to the settings.
fn founding(
    arguments: &Arguments,
    config: &NodeConfig,
    host_name: &str,
) -> Result<Option<Founding>, String> {
    let (id, discovery) = (config.node_id, &config.discovery);
    if !arguments.standalone && arguments.initial_controllers.is_none() {
        let joins = arguments.no_initial_controllers && !discovery.has_listed_voters;
        if joins && discovery.bootstrap_servers.is_empty() {
            return Err("this node could never find a quorum: set \
                        controller.quorum.bootstrap.servers"
                .into());
        }
        return Ok(joins.then_some(Founding { voters: Vec::new(), directory_id: None }));
    }
    let flag = if arguments.standalone { "--standalone" } else { "--initial-controllers" };
    if !config.is_controller {
        return Err(format!("this node is not a controller: leave out {flag}"));
    }
    let is_only_voter = matches!(config.voters.as_slice(), [only] if only.id == id);
    match &arguments.initial_controllers {
        None if is_only_voter => Ok(None),
        _ if discovery.has_listed_voters => {
            Err(format!("controller.quorum.voters names the voters already: leave out {flag}"))
        }
        None => {
            let mut address = discovery.own_address.clone();
            if address.host.is_empty() {
                address.host = host_name.into();
            }
            Ok(Some(Founding { voters: vec![Voter { id, address }], directory_id: None }))
        }
        Some(list) => parse_founders(list, config).map(Some),
    }
}

fn parse_founders(list: &str, config: &NodeConfig) -> Result<Founding, String> {
    let mut founding = Founding { voters: Vec::new(), directory_id: None };
    for item in list.split(',').map(str::trim) {
        let parts = item.rsplit_once(':');
        let parsed = parts.and_then(|(voter, id)| Voter::parse(voter).zip(Uuid::parse(id)));
        let Some((voter, directory_id)) = parsed.filter(|(_, id)| id.is_some()) else {
            return Err(format!(
                "{item:?} is not an initial controller: write it as id@host:port:directory-id"
            ));
        };
        if founding.voters.iter().any(|other| other.id == voter.id) {
            return Err(format!("node {} is listed twice: give each voter its own id", voter.id));
        }
        if voter.id == config.node_id {
            founding.directory_id = Some(directory_id);
        }
        founding.voters.push(voter);
    }
    if founding.directory_id.is_none() {
        return Err(format!(
            "node {} is not among the initial controllers: list it, or pass --no-initial-controllers",
            config.node_id
        ));
    }
    Ok(founding)
}
