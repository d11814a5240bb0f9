//! `tidemark consume`

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use client::{Client, Member, Message, Offsets, Place, Position, Reader};
use protocol::ErrorCode;
use tidemark::text::{safe_json, shown};

use super::output::{Style, warn};
use super::remote::Remote;
use super::spool::Spool;
use super::topic::chosen_partitions;
use super::{Outcome, termination, values};

#[derive(clap::Args)]
#[command(
    after_help = "Control characters and bytes that are not UTF-8 are spelled out, unless --raw is given.

Examples:
  tidemark consume events --exit
  tidemark consume events --from 15m --json
  tidemark consume events --partition 0 --from -10 --verbose
  tidemark consume events --group billing"
)]
pub struct Arguments {
    #[arg(value_parser = values::topic)]
    topic: String,
    #[arg(short = 'o', long, value_name = "WHERE", default_value = "start", aliases = ["offset", "time"])]
    #[arg(allow_negative_numbers = true, value_parser = values::position, help = format!("Where to begin: {}", values::POSITIONS))]
    from: Position,
    /// Read only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<i32>,
    /// Join this group, go on from its offsets where it has any, and commit what is printed
    #[arg(short, long, value_parser = values::name)]
    group: Option<String>,
    /// Stop after so many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
    /// Stop where the partitions ended when reading began
    #[arg(short, long)]
    exit: bool,
    /// Print each key, and this, before its value
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with_all = ["json", "verbose"])]
    key_separator: Option<String>,
    /// Also print the partition, offset, time, key and headers
    #[arg(short, long, conflicts_with = "json")]
    verbose: bool,
    /// Print the bytes as they are, unless to a terminal
    #[arg(long, conflicts_with_all = ["json", "verbose"])]
    raw: bool,
    /// Include the records of open and aborted transactions
    #[arg(long)]
    uncommitted: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    remote: Remote,
}

struct Consumption<'a> {
    arguments: &'a Arguments,
    client: Arc<Client>,
    reader: Reader,
    spool: Spool,
    member: Option<Member>,
    /// Under --exit.
    ends: Offsets,
    left: usize,
}

pub fn run(arguments: Arguments) -> Outcome {
    if arguments.raw && io::stdout().is_terminal() {
        return Err(
            "--raw would let records steer this terminal; send it to a file or a pipe".into()
        );
    }
    arguments.remote.run(async |client| {
        let topic = client.topic(&arguments.topic).await?;
        let mut it = Consumption {
            reader: Reader::new(
                client.clone(),
                &topic.name,
                !arguments.uncommitted,
                Offsets::new(),
            ),
            member: arguments
                .group
                .clone()
                .map(|group| Member::new(client.clone(), group, topic.clone())),
            spool: Spool::default(),
            ends: Offsets::new(),
            left: arguments.count.unwrap_or(usize::MAX),
            arguments: &arguments,
            client,
        };
        if it.member.is_none() {
            it.take_up(chosen_partitions(&topic, &arguments.partition)?).await?;
            return it.follow().await;
        }
        let terminated = termination()?;
        let outcome = tokio::select! {
            biased;
            () = terminated => Ok(()),
            outcome = it.follow() => outcome,
        };
        let outcome = outcome.and(it.spool.await_piece().await);
        if let Some(member) = it.member {
            let left = member.leave(&it.spool.printed(&it.reader.positions)).await;
            // A closed pipe is no reason to keep quiet about a commit that failed.
            left.inspect_err(|_| outcome.as_ref().err().into_iter().for_each(warn))?;
        }
        outcome
    })
}

impl Consumption<'_> {
    async fn take_up(&mut self, places: BTreeSet<Place>) -> Outcome {
        let (Arguments { from, group, exit, uncommitted, .. }, client) =
            (self.arguments, &self.client);
        self.reader.positions.retain(|place, _| places.contains(place));
        let (waiting, kept) =
            (&mut self.spool.waiting, BTreeSet::from_iter(places.iter().map(|it| it.1)));
        let count = waiting.len();
        waiting.retain(|it| kept.contains(&it.partition));
        self.left += count - waiting.len();
        let mut new = BTreeSet::from_iter(
            places.into_iter().filter(|it| !self.reader.positions.contains_key(it)),
        );
        if new.is_empty() {
            return Ok(());
        } else if *exit {
            self.ends.extend(client.locate(&new, Position::End, !uncommitted).await?);
        }
        if let Some(group) = group {
            let committed = client.committed(group).await?.into_iter();
            self.reader.positions.extend(committed.filter(|(place, _)| new.remove(place)));
        }
        let starts = client.locate(&new, *from, !uncommitted).await?;
        if let Position::At(offset) = from {
            let ends = client.locate(&new, Position::End, false).await?;
            if let Some(((topic, index), end)) = ends.iter().find(|it| it.1 < offset) {
                return Err(format!("partition {topic}-{index} ends at offset {end}; choose a lower --from, or another --partition").into());
            }
        }
        self.reader.positions.extend(starts);
        Ok(())
    }

    async fn follow(&mut self) -> Outcome {
        while self.left > 0 || !self.spool.is_empty() {
            if let Some(member) = self.member.as_mut().filter(|it| it.is_due())
                && let Some(places) =
                    member.beat(&self.spool.printed(&self.reader.positions)).await?
            {
                if std::mem::take(&mut member.was_fenced) {
                    warn(
                        "the group has put this member out; it joins again, and may repeat records since its last commit",
                    );
                }
                self.take_up(places).await?;
                continue;
            } else if !self.spool.is_empty() {
                self.spool.advance(|it| self.arguments.line(it)).await?;
                continue;
            } else if self.has_ended().await? {
                break;
            }
            match self.reader.poll().await {
                Ok(messages) => self.queue(messages),
                Err(error)
                    if error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE)
                        && self.skip_removed().await? => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn has_ended(&self) -> Outcome<bool> {
        let is_read = |(place, at)| self.ends.get(place).is_some_and(|end| at >= end);
        let has_read_all = self.arguments.exit && self.reader.positions.iter().all(is_read);
        Ok(match &self.member {
            Some(member) if has_read_all => member.is_settled().await?,
            _ => has_read_all,
        })
    }

    /// False if no partition was behind its log's start.
    async fn skip_removed(&mut self) -> Outcome<bool> {
        let (places, mut has_skipped) = (self.reader.positions.keys().cloned().collect(), false);
        for (place, start) in self.client.locate(&places, Position::Start, false).await? {
            if let Some(at) = self.reader.positions.get_mut(&place).filter(|at| **at < start) {
                warn(format!("offsets {at} to {} of {}-{} are gone", start - 1, place.0, place.1));
                (*at, has_skipped) = (start, true);
            }
        }
        Ok(has_skipped)
    }

    /// The reader goes back to the first record that is not to be printed.
    fn queue(&mut self, messages: Vec<Message>) {
        let mut place = (self.arguments.topic.clone(), 0);
        for message in messages {
            place.1 = message.partition;
            if self.left > 0 && self.ends.get(&place).is_none_or(|&end| message.offset < end) {
                self.left -= 1;
                self.spool.waiting.push_back(message);
            } else if let Some(at) = self.reader.positions.get_mut(&place) {
                *at = message.offset.min(*at);
            }
        }
    }
}

impl Arguments {
    fn line(&self, message: &Message) -> Vec<u8> {
        let field = |bytes: &Option<Vec<u8>>| match bytes.as_deref().unwrap_or_default() {
            bytes if self.raw => bytes.to_vec(),
            bytes => shown(bytes).into_bytes(),
        };
        if self.style.json {
            let mut json = values::record_json(message);
            (json["topic"], json["partition"]) =
                (self.topic.as_str().into(), message.partition.into());
            safe_json(&json).into()
        } else if self.verbose {
            format!("partition={} {}", message.partition, verbose(message)).into()
        } else if let Some(separator) = &self.key_separator {
            [field(&message.key), separator.clone().into(), field(&message.value)].concat()
        } else {
            field(&message.value)
        }
    }
}

pub fn verbose(Message { offset, timestamp_ms, key, value, headers, .. }: &Message) -> String {
    let field = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or("(null)".into(), shown);
    let headers = String::from_iter(
        headers.iter().map(|(key, it)| format!(" header:{}={}", shown(key), field(it))),
    );
    format!(
        "offset={offset} time={} key={}{headers} value={}",
        values::time_text(*timestamp_ms),
        field(key),
        field(value)
    )
}
