//! `tidemark config check`: what a node would make of a properties file.

use std::path::Path;
use std::process::ExitCode;

use metadata::settings::{Settings, Verdict};
use serde_json::json;
use tidemark::config::{Entry, Sources, load, read_properties};
use tidemark::security::Security;
use tidemark::text::shown;

use super::output::{Style, Table};
use super::remote::with_host;
use super::{Outcome, verdict};

pub fn run(file: &Path, style: Style) -> Outcome<ExitCode> {
    let entries = read_properties(file)?;
    // The keys together, with the stores that they name, and without this shell's variables.
    let whole = with_host(async |host| {
        let loaded = load(&Sources { file: Some(file.into()), ..Default::default() });
        let security = loaded
            .map_err(|error| error.to_string())
            .and_then(|it| Security::offline(&host, &it.config).map_err(|error| error.to_string()));
        Ok(security.map(|it| it.idle))
    })?;
    let rows = entries.iter().enumerate().map(|(at, Entry { line, key, value })| {
        let later = entries[at + 1..].iter().rfind(|it| it.key == *key);
        let (status, note) = match (Settings::judge(key, value), later, &whole) {
            (_, Some(later), _) => ("no effect", Some(format!("line {} replaces it", later.line))),
            (Verdict::Refused(error), ..) => ("refused", Some(error.to_string())),
            (.., Err(why)) if is_about(why, key) => ("refused", Some(why.clone())),
            (Verdict::Unknown(warning), ..) => ("unknown", Some(warning)),
            (Verdict::NoEffect(reason), ..) => ("no effect", Some(reason.into())),
            (.., Ok(idle)) if idle.contains(key) => {
                ("no effect", Some("no listener or authorizer of this node uses it".into()))
            }
            (Verdict::Used, ..) => ("used", None),
        };
        json!([line, key, status, note])
    });
    let (table, problem) =
        (Table::new(&["line", "key", "status", "note"], rows), whole.as_ref().err());
    let summary = problem.map_or("A node would accept these settings.".into(), |why| {
        format!("A node would not start: {why}")
    });
    let printed = style.either(
        || json!({ "accepted": problem.is_none(), "problem": problem, "keys": table.json() }),
        || format!("{}\n{}\n", table.text(), shown(summary)),
    );
    verdict(problem.is_none(), printed)
}

/// An error reads `key=value: cause; cure`, behind the place where the key was set.
fn is_about(error: &str, key: &str) -> bool {
    error.split_once('=').is_some_and(|(before, _)| before.rsplit(' ').next() == Some(key))
}
