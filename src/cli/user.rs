//! `tidemark user`

use std::io::{self, BufRead, IsTerminal, Write};

use client::{Client, check};
use host::Random;
use host::os::OsRandom;
use protocol::messages::*;
use protocol::scram::{ITERATIONS, Scram};
use rpc::sasl::scram::salt_password;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;

use super::output::{Table, confirm};
use super::remote::Arguments;
use super::{Outcome, values};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the users, and their mechanisms
    #[command(after_help = "Example:\n  tidemark user list --json")]
    List,
    /// Create a user, or change a password. It is asked for, or read from standard input
    #[command(
        alias = "create",
        after_help = "Example:\n  tidemark user set alice --mechanism SCRAM-SHA-512 < password.txt"
    )]
    Set {
        #[arg(value_parser = values::name)]
        name: String,
        /// [default: both]
        #[arg(short, long, value_parser = Scram::ALL.map(Scram::name))]
        mechanism: Option<String>,
        /// How often the password is hashed
        #[arg(long, value_name = "N", default_value_t = *ITERATIONS.start())]
        #[arg(value_parser = clap::value_parser!(i32).range(i64::from(*ITERATIONS.start())..=i64::from(*ITERATIONS.end())))]
        iterations: i32,
    },
    /// Delete a user's passwords. Its ACLs stay
    #[command(after_help = "Example:\n  tidemark user delete alice")]
    Delete {
        #[arg(value_parser = values::name)]
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome {
    remote.run(async |client| match action {
        Action::List => {
            let mut rows = Vec::new();
            for user in users(&client, None).await? {
                let each = user.credentials.iter();
                rows.extend(each.map(|it| {
                    json!([
                        user.name,
                        Scram::from_code(it.mechanism).map(Scram::name),
                        it.iterations
                    ])
                }));
            }
            style.table(&Table::new(&["name", "mechanism", "iterations"], rows))
        }
        Action::Set { name, mechanism, iterations } => {
            let password = read_password()?;
            for scram in Scram::ALL
                .into_iter()
                .filter(|it| mechanism.as_ref().is_none_or(|name| name == it.name()))
            {
                let salt = OsRandom.bytes().to_vec();
                let salted_password = salt_password(scram, &password, &salt, iterations).into();
                let new = NewCredential {
                    name: name.clone(),
                    mechanism: scram as i8,
                    iterations,
                    salt: salt.into(),
                    salted_password,
                };
                alter(&client, AlterUsersRequest { upsertions: vec![new], ..Default::default() })
                    .await?;
            }
            style.done(json!({ "set": name }), &format!("Set the password of {name}."))
        }
        Action::Delete { name, yes } => {
            let found = users(&client, Some(vec![UserName { name: name.clone() }])).await?;
            confirm(yes, &format!("delete user {name}"))?;
            for it in found.iter().flat_map(|it| &it.credentials) {
                let doomed = DoomedCredential { name: name.clone(), mechanism: it.mechanism };
                alter(&client, AlterUsersRequest { deletions: vec![doomed], ..Default::default() })
                    .await?;
            }
            style.done(json!({ "deleted": name }), &format!("Deleted user {name}."))
        }
    })
}

async fn users(client: &Client, users: Option<Vec<UserName>>) -> Outcome<Vec<DescribedUser>> {
    let mut reply = client.ask(&DescribeUsersRequest { users }).await?;
    check(|| "the users".into(), reply.error, reply.error_message.as_deref())?;
    reply.users.iter().try_for_each(|it| {
        check(|| format!("user {:?}", it.name), it.error, it.error_message.as_deref())
    })?;
    reply.users.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(reply.users)
}

/// Kafka takes only one change to a user in a request.
async fn alter(client: &Client, request: AlterUsersRequest) -> Outcome {
    let users = client.ask(&request).await?.users;
    Ok(users.iter().try_for_each(|it| {
        check(|| format!("user {:?}", it.name), it.error, it.error_message.as_deref())
    })?)
}

/// Never from an argument, which other users of the machine could see.
fn read_password() -> Outcome<String> {
    let (input, mut line) = (io::stdin(), String::new());
    let usual = input.is_terminal().then(|| tcgetattr(&input)).transpose()?;
    if let Some(mut silent) = usual.clone() {
        silent.local_modes = (silent.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(&input, OptionalActions::Now, &silent)?;
        let _ = write!(io::stderr(), "Password: ");
    }
    let read = input.lock().read_line(&mut line);
    usual.iter().try_for_each(|usual| tcsetattr(&input, OptionalActions::Now, usual))?;
    read.map_err(|error| format!("cannot read the password: {error}"))?;
    match line.trim_end_matches(['\r', '\n']) {
        "" => Err("the password is empty; give it as a line on standard input".into()),
        password => Ok(password.to_owned()),
    }
}
