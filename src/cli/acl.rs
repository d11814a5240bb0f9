//! `tidemark acl`

use client::{Client, Error, check};
use protocol::ErrorCode;
use protocol::messages::{ANY_ACL, Acl, AclFilter, CreateAclsRequest, DeleteAclsRequest};
use serde_json::json;

use super::output::{Style, Table, confirm, counted, write};
use super::remote::Arguments;
use super::{Outcome, values};

/// Each list is in the order of Kafka's codes, from [`FIRST_CODE`].
const FIRST_CODE: i8 = 2;
const RESOURCES: [&str; 6] =
    ["topic", "group", "cluster", "transactional-id", "delegation-token", "user"];
const PATTERNS: [&str; 3] = ["match", "literal", "prefixed"];
const PERMISSIONS: [&str; 2] = ["deny", "allow"];
const OPERATIONS: [&str; 14] = [
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
    "create-tokens",
    "describe-tokens",
    "two-phase-commit",
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the rules that have all that is given
    #[command(after_help = "Example:\n  tidemark acl list --topic events")]
    List(Rule),
    /// Allow or deny operations on one resource
    #[command(
        after_help = "Example:\n  tidemark acl create --principal User:app --group billing --operation read"
    )]
    Create(Rule),
    /// Delete the rules that `list` shows for the same flags
    #[command(after_help = "Example:\n  tidemark acl delete --principal User:app --yes")]
    Delete {
        #[command(flatten)]
        rule: Rule,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Rule {
    /// Such as User:alice. A bare name is a user's
    #[arg(long, value_parser = values::name)]
    principal: Option<String>,
    /// A name, or * for all
    #[arg(short, long, value_name = "NAME", group = "resource", value_parser = values::name)]
    topic: Option<String>,
    #[arg(short, long, value_name = "ID", group = "resource", value_parser = values::name)]
    group: Option<String>,
    #[arg(long, value_name = "ID", group = "resource", value_parser = values::name)]
    transactional_id: Option<String>,
    #[arg(long, group = "resource")]
    cluster: bool,
    /// For every name that begins so
    #[arg(long)]
    prefixed: bool,
    #[arg(short, long, value_delimiter = ',', ignore_case = true, value_parser = OPERATIONS)]
    operation: Vec<String>,
    /// The client's IP address [default for a new rule: any]
    #[arg(long, value_parser = values::name)]
    host: Option<String>,
    /// Deny, which comes before every rule that allows
    #[arg(long)]
    deny: bool,
}

fn code(names: &[&str], name: &str) -> i8 {
    (FIRST_CODE..).zip(names).find(|it| it.1.eq_ignore_ascii_case(name)).map_or(ANY_ACL, |it| it.0)
}

fn name(names: &[&'static str], code: i8) -> &'static str {
    (FIRST_CODE..).zip(names).find(|it| it.0 == code).map_or("unknown", |it| it.1)
}

fn table(acls: &[Acl]) -> Table {
    let rows = acls.iter().map(|it| {
        let (permission, operation) =
            (name(&PERMISSIONS, it.permission), name(&OPERATIONS, it.operation));
        json!([
            it.principal,
            it.host,
            permission,
            operation,
            name(&RESOURCES, it.kind),
            name(&PATTERNS, it.pattern),
            it.name
        ])
    });
    Table::new(
        &["principal", "host", "permission", "operation", "resource", "pattern", "name"],
        rows,
    )
}

fn check_acls(code: ErrorCode, message: &Option<String>) -> Result<(), Error> {
    check(|| "the ACLs".into(), code, message.as_deref())
}

impl Rule {
    /// With any operation.
    fn filter(&self) -> AclFilter {
        let named = [
            self.topic.clone(),
            self.group.clone(),
            self.cluster.then(|| "kafka-cluster".into()),
            self.transactional_id.clone(),
        ];
        let (kind, name) =
            (FIRST_CODE..).zip(named).find(|it| it.1.is_some()).unwrap_or((ANY_ACL, None));
        let pattern =
            if self.prefixed { "prefixed" } else { name.as_ref().map_or("", |_| "literal") };
        AclFilter {
            kind,
            name,
            pattern: code(&PATTERNS, pattern),
            principal: self
                .principal
                .as_ref()
                .map(|it| if it.contains(':') { it.clone() } else { format!("User:{it}") }),
            host: self.host.clone(),
            operation: ANY_ACL,
            permission: code(&PERMISSIONS, if self.deny { "deny" } else { "" }),
        }
    }

    fn operations(&self) -> Vec<i8> {
        self.operation.iter().map(|it| code(&OPERATIONS, it)).collect()
    }

    fn new_acls(&self) -> Outcome<Vec<Acl>> {
        let AclFilter { kind, name, pattern, principal, host, .. } = self.filter();
        let name = name.ok_or(
            "a rule needs a resource; give --topic, --group, --transactional-id or --cluster",
        )?;
        let principal = principal.ok_or("a rule needs somebody to be about; give --principal")?;
        if self.operation.is_empty() {
            return Err("a rule needs an operation; give --operation, such as read or write".into());
        }
        let permission = code(&PERMISSIONS, if self.deny { "deny" } else { "allow" });
        let acl = Acl {
            kind,
            name,
            pattern,
            principal,
            host: host.unwrap_or("*".into()),
            operation: 0,
            permission,
        };
        Ok(self
            .operations()
            .into_iter()
            .map(|operation| Acl { operation, ..acl.clone() })
            .collect())
    }

    async fn matches(&self, client: &Client) -> Outcome<Vec<Acl>> {
        let (reply, operations, mut acls) =
            (client.ask(&self.filter()).await?, self.operations(), Vec::new());
        check_acls(reply.error, &reply.error_message)?;
        for resource in reply.resources {
            let wanted = resource
                .entries
                .into_iter()
                .filter(|it| operations.is_empty() || operations.contains(&it.operation));
            acls.extend(wanted.map(|it| Acl {
                kind: resource.kind,
                name: resource.name.clone(),
                pattern: resource.pattern,
                principal: it.principal,
                host: it.host,
                operation: it.operation,
                permission: it.permission,
            }));
        }
        acls.sort_by_key(|it| (it.principal.clone(), it.kind, it.name.clone(), it.operation));
        Ok(acls)
    }
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome {
    remote.run(async |client| match action {
        Action::List(rule) => style.table(&table(&rule.matches(&client).await?)),
        Action::Create(rule) => {
            let request = CreateAclsRequest { acls: rule.new_acls()? };
            client
                .ask(&request)
                .await?
                .outcomes
                .iter()
                .try_for_each(|it| check_acls(it.error, &it.error_message))?;
            style.table(&table(&request.acls))
        }
        Action::Delete { rule, yes } => {
            delete(&client, &rule.matches(&client).await?, yes, style).await
        }
    })
}

/// Exactly those that were shown, whatever has been added since.
async fn delete(client: &Client, acls: &[Acl], yes: bool, style: Style) -> Outcome {
    if acls.is_empty() {
        return Err(
            "no rule has all that was given; `tidemark acl list` shows those that exist".into()
        );
    } else if !style.json {
        write(table(acls).text().as_bytes())
            .map_err(|why| format!("nothing was changed: {why}"))?;
    }
    let count = counted(acls.len(), "rule");
    confirm(yes, &format!("delete {count}"))?;
    let filters = acls.iter().cloned().map(
        |Acl { kind, name, pattern, principal, host, operation, permission }| AclFilter {
            kind,
            name: Some(name),
            pattern,
            principal: Some(principal),
            host: Some(host),
            operation,
            permission,
        },
    );
    for outcome in client.ask(&DeleteAclsRequest { filters: filters.collect() }).await?.outcomes {
        check_acls(outcome.error, &outcome.error_message)?;
        outcome.deleted.iter().try_for_each(|it| check_acls(it.error, &it.error_message))?;
    }
    style.done(json!({ "deleted": table(acls).json() }), &format!("Deleted {count}."))
}
