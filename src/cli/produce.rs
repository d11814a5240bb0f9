//! `tidemark produce`

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use client::{Entry, Writer};
use protocol::records::Codec;
use serde_json::json;

use super::output::{self, Closed, Style};
use super::remote::Remote;
use super::topic::chosen_partitions;
use super::{Outcome, values};

/// The lines that have come are sent together, up to about this.
const CHUNK_BYTES: usize = 256 << 10;
/// No broker takes more on its defaults.
const MAX_LINE_BYTES: usize = 100 << 20;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[derive(clap::Args)]
#[command(
    after_help = "It writes idempotently, under acks=all, and succeeds only once all is acknowledged.

Examples:
  echo hello | tidemark produce greetings
  tidemark produce prices --key-separator : --compression zstd < prices.txt
  echo 'gone:' | tidemark produce prices --key-separator : --tombstones"
)]
pub struct Arguments {
    #[arg(value_parser = values::topic)]
    topic: String,
    /// The key of every record
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// What stands between each line's key and its value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = values::name)]
    key_separator: Option<String>,
    /// [default: by the key's hash as in Java, or else each in turn]
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// A header of every record
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = values::pair)]
    header: Vec<(String, String)>,
    #[arg(short = 'z', long, default_value = "none", value_parser = CODECS)]
    compression: String,
    /// Write an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    tombstones: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Outcome {
    arguments.remote.run(async |client| {
        let topic = client.topic_or_new(&arguments.topic, true).await?;
        chosen_partitions(&topic, arguments.partition.as_slice())?;
        let mut writer = Writer::new(client, topic).await?;
        (writer.partition, writer.headers) = (arguments.partition, arguments.header.clone());
        let codec = CODECS.into_iter().zip(Codec::ALL).find(|it| it.0 == arguments.compression);
        writer.codec = codec.map(|it| it.1).unwrap_or_default();
        if io::stdin().is_terminal() {
            writeln!(io::stderr(), "Each line is a record. Ctrl-D ends.")?;
        }
        arguments.pump(&mut writer).await.map_err(|error| match writer.acknowledged {
            0 => error,
            count => format!("{error} ({count} records were acknowledged)").into(),
        })
    })
}

impl Arguments {
    async fn pump(&self, writer: &mut Writer) -> Outcome {
        let (mut input, mut number) =
            (BufReader::with_capacity(CHUNK_BYTES, io::stdin().lock()), 0);
        loop {
            let mut entries = Vec::new();
            // The lines before a bad one are still written.
            let has_more = self.gather(&mut input, &mut number, &mut entries);
            let places = writer.write(entries).await?;
            if self.style.json {
                let lines = places.iter().map(|(index, offset)| {
                    format!("{}\n", json!({ "partition": index, "offset": offset }))
                });
                // Success must mean that all was written, whether or not anybody reads of it.
                output::write(String::from_iter(lines).as_bytes())
                    .or_else(|it| if it.is::<Closed>() { Ok(()) } else { Err(it) })?;
            }
            if !has_more? {
                return Ok(());
            }
        }
    }

    /// Waits for one line, and takes those that have come with it. False at the end of the input.
    fn gather(
        &self,
        input: &mut BufReader<impl Read>,
        number: &mut u64,
        entries: &mut Vec<Entry>,
    ) -> Outcome<bool> {
        while entries.is_empty() || input.buffer().contains(&b'\n') {
            let mut line = Vec::new();
            let read = input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
            if read.map_err(|error| format!("cannot read standard input: {error}"))? == 0 {
                return Ok(false);
            }
            *number += 1;
            line.pop_if(|&mut last| last == b'\n');
            if line.len() > MAX_LINE_BYTES {
                return Err(format!(
                    "line {number} has more than {MAX_LINE_BYTES} bytes; split it"
                )
                .into());
            }
            entries.push(
                self.entry(line)
                    .ok_or_else(|| format!("line {number} lacks the --key-separator; add it"))?,
            );
        }
        Ok(true)
    }

    fn entry(&self, mut line: Vec<u8>) -> Option<Entry> {
        let key = match self.key_separator.as_ref().map(String::as_bytes) {
            Some(separator) => {
                let at = line.windows(separator.len()).position(|it| it == separator)?;
                Some(line.drain(..at + separator.len()).take(at).collect())
            }
            None => self.key.clone().map(String::into_bytes),
        };
        Some(Entry { key, value: Some(line).filter(|it| !(self.tombstones && it.is_empty())) })
    }
}
