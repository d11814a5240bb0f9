//! What commands print: tables for people and JSON for scripts. All text is made safe on the way.

use std::io::{self, BufRead, IsTerminal, Write};

use serde_json::{Map, Value};
use tidemark::text::{safe_json, shown};

use super::{Failure, Outcome};

/// Whoever read standard output has gone, which ends a command quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

pub fn write(bytes: &[u8]) -> Outcome {
    write_through(bytes).map_err(unwritten)
}

pub fn write_through(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

pub fn unwritten(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => format!("cannot write to standard output: {error}").into(),
    }
}

/// On standard error.
pub fn tell(words: String) {
    let _ = writeln!(io::stderr(), "{}", shown(words));
}

pub fn warn(words: impl ToString) {
    tell(format!("warning: {}", words.to_string()));
}

/// Asks before something is destroyed, unless `is_sure`.
pub fn confirm(is_sure: bool, deed: &str) -> Outcome {
    if is_sure {
        return Ok(());
    } else if !io::stdin().is_terminal() {
        return Err(format!(
            "nothing was changed, as there is no terminal to ask; pass --yes to {deed}"
        )
        .into());
    }
    write!(io::stderr(), "Really {}? [y/N] ", shown(deed))?;
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed".into()),
    }
}

/// Its columns' names are the keys in JSON.
pub struct Table {
    columns: &'static [&'static str],
    rows: Vec<Vec<Value>>,
}

impl Table {
    /// Each row is an array.
    pub fn new(columns: &'static [&'static str], rows: impl IntoIterator<Item = Value>) -> Self {
        let rows = rows
            .into_iter()
            .map(|mut row| row.as_array_mut().map(std::mem::take).unwrap_or_default());
        Self { columns, rows: rows.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn json(&self) -> Value {
        let object = |row: &Vec<Value>| {
            Map::from_iter(self.columns.iter().map(|&it| it.to_owned()).zip(row.clone()))
        };
        self.rows.iter().map(object).collect()
    }

    pub fn text(&self) -> String {
        let headings = self.columns.iter().map(|it| it.to_uppercase().replace('_', "-")).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(cell).collect());
        let lines: Vec<Vec<String>> = [headings].into_iter().chain(rows).collect();
        let width =
            |at: usize| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..self.columns.len()).map(width));
        let padded = |(cell, width): (&String, &usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        let line = |cells: &Vec<String>| {
            String::from_iter(cells.iter().zip(&widths).map(padded)).trim_end().to_owned() + "\n"
        };
        lines.iter().map(line).collect()
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
        Value::String(text) => shown(text),
        Value::Bool(it) => if *it { "yes" } else { "no" }.into(),
        other => other.to_string(),
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Style {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Style {
    pub fn table(self, table: &Table) -> Outcome {
        self.either(|| table.json(), || table.text())
    }

    /// `text` must be safe already.
    pub fn either(self, json: impl FnOnce() -> Value, text: impl FnOnce() -> String) -> Outcome {
        write(if self.json { safe_json(&json()) + "\n" } else { text() }.as_bytes())
    }

    /// Says what has been done.
    pub fn done(self, json: Value, words: &str) -> Outcome {
        self.either(|| json, || shown(words) + "\n")
    }
}

/// Such as "1 partition" and "2 partitions".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[test]
fn a_table_is_aligned_and_safe() {
    use serde_json::json;

    let table = Table::new(&["name", "in_sync"], [json!(["a\x1b", [1, 2]]), json!(["é", null])]);
    assert_eq!(table.text(), "NAME   IN-SYNC\na\\x1b  1,2\né      -\n");
    assert_eq!(table.json()[0], json!({ "name": "a\x1b", "in_sync": [1, 2] }));
}
