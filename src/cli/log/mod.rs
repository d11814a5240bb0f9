//! `tidemark log`: reading segment files. It only reads, and takes no lock, so a node may be running.

mod walk;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use client::Limits;
use protocol::records::{Batch, Marker, Records};
use serde_json::{Value, json};
use storage::{FileName, StandIn};
use tidemark::text::{safe_json, shown};

use walk::{Piece, Segment, Walk};

use super::output::{self, Style, Table, counted};
use super::{Outcome, consume, values, verdict};

const PRINTED_AT_ONCE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
#[command(
    after_help = "A path is a segment file, a partition's directory or a whole data directory, of Tidemark or of Kafka.

Examples:
  tidemark log dump data/node-1/events-0 --records
  tidemark log verify data/node-1"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print each batch
    #[command(after_help = "It exits with 3 if it meets damage.

Example:
  tidemark log dump data/node-1/events-0/00000000000000000000.log --records")]
    Dump {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Print each record too
        #[arg(long)]
        records: bool,
    },
    /// Check every checksum, record, offset and leader epoch
    #[command(after_help = "It exits with 3 if it finds damage.

Example:
  tidemark log verify data/node-1")]
    Verify {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

pub fn run(Arguments { action, style }: Arguments) -> Outcome<ExitCode> {
    match action {
        Action::Dump { paths, records } => dump(&logs(&paths)?, records, style),
        Action::Verify { paths } => verify(&logs(&paths)?, style),
    }
}

fn base_of(path: &Path) -> Option<protocol::Offset> {
    match FileName::parse(path.file_name()?.to_str()?)? {
        FileName::Segment(base) => Some(base),
        _ => None,
    }
}

fn entries(dir: &Path) -> Outcome<Vec<PathBuf>> {
    let listed = fs::read_dir(dir)
        .and_then(|it| it.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = listed.map_err(|error| {
        format!(
            "cannot read {}: {error}; give the path of a segment or of a directory",
            dir.display()
        )
    })?;
    paths.sort();
    Ok(paths)
}

/// In order, each with the offset at which the next takes over.
fn segments(dir: &Path) -> Outcome<Vec<Segment>> {
    let found =
        Vec::from_iter(entries(dir)?.into_iter().filter_map(|path| Some((base_of(&path)?, path))));
    let nexts = found.iter().skip(1).map(|it| Some(it.0)).chain([None]);
    Ok(found
        .iter()
        .zip(nexts)
        .map(|((base, path), next)| Segment { path: path.clone(), base: Some(*base), next })
        .collect())
}

/// The segments of each log.
fn logs(paths: &[PathBuf]) -> Outcome<Vec<Vec<Segment>>> {
    let mut logs = Vec::new();
    for path in paths {
        let known = logs.len();
        if path.is_file() {
            let siblings = path
                .parent()
                .map(|dir| segments(&Path::new(".").join(dir)).unwrap_or_default())
                .unwrap_or_default();
            let next = siblings
                .into_iter()
                .find(|it| it.path.file_name() == path.file_name())
                .and_then(|it| it.next);
            logs.push(vec![Segment { path: path.clone(), base: base_of(path), next }]);
            continue;
        }
        let is_log = |it: &PathBuf| {
            it.is_dir()
                && it
                    .to_string_lossy()
                    .rsplit_once('-')
                    .is_some_and(|it| it.1.parse::<u32>().is_ok())
        };
        for dir in [path.clone()].into_iter().chain(entries(path)?.into_iter().filter(is_log)) {
            logs.extend(Some(segments(&dir)?).filter(|it| !it.is_empty()));
        }
        if logs.len() == known {
            return Err(format!(
                "{} holds no segment; give a partition's directory, or one of log.dirs",
                path.display()
            )
            .into());
        }
    }
    Ok(logs)
}

fn verify(logs: &[Vec<Segment>], style: Style) -> Outcome<ExitCode> {
    let (mut problems, mut batches, mut records) = (Vec::new(), 0, 0);
    for log in logs {
        Walk::through(log, |segment, position, piece| {
            match piece {
                Piece::Batch(batch, _) => {
                    (batches, records) =
                        (batches + 1, records + batch.header.record_count.max(0) as usize)
                }
                Piece::Damage(why) => {
                    problems.push(json!([segment.path.to_string_lossy(), position, why]))
                }
            }
            Ok(())
        })?;
    }
    let (count, segments) = (problems.len(), logs.iter().map(Vec::len).sum());
    let table = Table::new(&["file", "position", "problem"], problems);
    let json = || json!({ "sound": count == 0, "logs": logs.len(), "segments": segments, "batches": batches, "records": records, "problems": table.json() });
    let read = format!(
        "{} in {} of {}",
        counted(records, "sound record"),
        counted(segments, "segment"),
        counted(logs.len(), "log")
    );
    let text = || match count {
        0 => format!("No damage in the partitions: {read}.\n"),
        _ => format!(
            "{}\n{}, beside {read}. A running broker repairs damage from the other replicas.\n",
            table.text(),
            counted(count, "problem")
        ),
    };
    verdict(count == 0, style.either(json, text))
}

fn dump(logs: &[Vec<Segment>], with_records: bool, style: Style) -> Outcome<ExitCode> {
    let (mut text, mut is_sound, mut last_file) = (String::new(), true, PathBuf::new());
    for log in logs {
        Walk::through(log, |segment, position, piece| {
            let (mut fields, messages) = match piece {
                Piece::Batch(batch, plain) => {
                    let records = Records(if with_records && !batch.header.is_control() {
                        plain
                    } else {
                        &[]
                    });
                    (
                        fields_of(batch),
                        records.flatten().map(|it| Limits::default().copy(0, batch, &it)).collect(),
                    )
                }
                Piece::Damage(why) => {
                    is_sound = false;
                    (vec![("damage", why.into())], Vec::new())
                }
            };
            fields.insert(0, ("position", position.into()));
            if style.json {
                let mut line = Value::from_iter(fields);
                line["file"] = segment.path.to_string_lossy().into();
                if with_records {
                    line["records"] = messages.iter().map(values::record_json).collect();
                }
                text += &(safe_json(&line) + "\n");
            } else {
                if last_file != segment.path {
                    last_file = segment.path.clone();
                    text += &(shown(last_file.as_os_str().as_encoded_bytes()) + "\n");
                }
                let words = fields.iter().filter(|it| !it.1.is_null()).map(|(name, it)| {
                    format!("{name}={}", it.as_str().map_or(it.to_string(), shown))
                });
                text += &(Vec::from_iter(words).join(" ") + "\n");
                text.extend(messages.iter().map(|it| format!("  {}\n", consume::verbose(it))));
            }
            if text.len() >= PRINTED_AT_ONCE_BYTES {
                output::write(std::mem::take(&mut text).as_bytes())?;
            }
            Ok(())
        })?;
    }
    verdict(is_sound, output::write(text.as_bytes()))
}

fn fields_of(batch: &Batch<'_>) -> Vec<(&'static str, Value)> {
    let header = &batch.header;
    let kind = match (Marker::of(batch), StandIn::of(header)) {
        (Some(marker), _) => {
            if marker.is_commit {
                "commit"
            } else {
                "abort"
            }
        }
        (_, Some(StandIn::Compacted)) => "compacted",
        (_, Some(_)) => "gap",
        _ if header.is_control() => "control",
        _ if header.is_transactional() => "transactional",
        _ => "data",
    };
    let of_producer = |number: i64| header.has_producer().then_some(number).into();
    vec![
        ("first_offset", header.base_offset.0.into()),
        ("last_offset", header.last_offset().0.into()),
        ("count", header.record_count.into()),
        ("bytes", header.size.into()),
        ("leader_epoch", header.leader_epoch.0.into()),
        ("kind", kind.into()),
        ("codec", header.codec().map(|it| format!("{it:?}").to_lowercase()).into()),
        ("max_time", values::time_text(header.max_timestamp).into()),
        ("producer_id", of_producer(header.producer_id)),
        ("producer_epoch", of_producer(header.producer_epoch.into())),
        ("sequence", of_producer(header.base_sequence.into())),
    ]
}
