//! A report as a file, so that suites and products can be measured in separate runs.
//!
//! A line holds one product's samples of one figure, in five fields with tabs between them.

use std::path::Path;
use std::{fs, io};

use clap::ValueEnum;

use super::{Goal, Report};
use crate::product::Product;
use crate::suites::Suite;

const HEADING: &str = "suite\tfigure\tgoal\tproduct\tsamples";

impl Report {
    /// It is empty if there is no such file.
    pub fn load(file: &Path) -> Result<Self, String> {
        let text = match fs::read_to_string(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| format!("{}: {error}", file.display()))?,
        };
        let mut report = Self::default();
        for (number, line) in (1..).zip(text.lines()).filter(|&(_, line)| line != HEADING) {
            let fault = || format!("{}: line {number} is not a saved figure", file.display());
            report.take_line(line).ok_or_else(fault)?;
        }
        Ok(report)
    }

    fn take_line(&mut self, line: &str) -> Option<()> {
        let [suite, name, goal, product, samples] = Vec::from_iter(line.split('\t'))[..] else {
            return None;
        };
        let samples = samples.split(' ').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let row = self.row(Suite::from_str(suite, true).ok()?, name, Goal::parse(goal)?);
        row.samples.insert(Product::from_str(product, true).ok()?, samples);
        Some(())
    }

    pub fn save(&self, file: &Path) -> Result<(), String> {
        let mut text = format!("{HEADING}\n");
        for row in &self.rows {
            for (product, samples) in &row.samples {
                let samples = Vec::from_iter(samples.iter().map(|it| format!("{it:.4}"))).join(" ");
                let (suite, name, goal) = (row.suite, &row.name, row.goal.text());
                text += &format!("{suite}\t{name}\t{goal}\t{product:?}\t{samples}\n");
            }
        }
        fs::write(file, text).map_err(|error| format!("{}: {error}", file.display()))
    }
}

impl Goal {
    fn text(self) -> String {
        match self {
            Self::LowerBy(ratio) => format!("lower by {ratio}"),
            Self::HigherBy(ratio) => format!("higher by {ratio}"),
            Self::AtMost(bound) => format!("at most {bound}"),
            Self::AtLeast(bound) => format!("at least {bound}"),
            Self::Lower => "lower".into(),
            Self::Higher => "higher".into(),
            Self::None => "none".into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some((kind, number)) = text.rsplit_once(' ') else {
            return [Self::Lower, Self::Higher, Self::None]
                .into_iter()
                .find(|it| it.text() == text);
        };
        let goal = match kind {
            "lower by" => Self::LowerBy,
            "higher by" => Self::HigherBy,
            "at most" => Self::AtMost,
            "at least" => Self::AtLeast,
            _ => return None,
        };
        number.parse().ok().map(goal)
    }
}
