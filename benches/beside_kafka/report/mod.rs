//! Both products' figures, side by side.

mod chart;
mod saved;

use std::collections::BTreeMap;
use std::fmt;

use crate::product::Product;
use crate::suites::Suite;

#[derive(Clone, Copy)]
pub enum Goal {
    /// Kafka's figure should be at least so many times Tidemark's.
    LowerBy(f64),
    /// Tidemark's figure should be at least so many times Kafka's.
    HigherBy(f64),
    Lower,
    Higher,
    /// A bound on Tidemark's own figure.
    AtMost(f64),
    AtLeast(f64),
    /// It only helps to judge the others.
    None,
}

struct Row {
    suite: Suite,
    name: String,
    goal: Goal,
    samples: BTreeMap<Product, Vec<f64>>,
}

#[derive(Default)]
pub struct Report {
    turn: Option<(Suite, Product)>,
    /// By suite, and then as they were first measured.
    rows: Vec<Row>,
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// To three digits, or to all before the point.
fn rounded(figure: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&bound| figure < bound).count();
    format!("{figure:.decimals$}")
}

impl Report {
    /// The samples that follow are this suite's on this product, and replace an earlier run's.
    pub fn turn_to(&mut self, suite: Suite, product: Product) {
        self.turn = Some((suite, product));
        self.forget_turn();
    }

    pub fn forget_turn(&mut self) {
        let (suite, product) = self.turn.unwrap();
        self.rows.retain_mut(|row| {
            row.samples.retain(|&of, _| (row.suite, of) != (suite, product));
            !row.samples.is_empty()
        });
    }

    /// One round's sample. A row shows the median of its samples.
    pub fn add(&mut self, name: &str, goal: Goal, sample: f64) {
        eprintln!("  {name}: {}", rounded(sample));
        let (suite, product) = self.turn.unwrap();
        self.row(suite, name, goal).samples.entry(product).or_default().push(sample);
    }

    pub fn keep(&mut self, suites: &[Suite]) {
        self.rows.retain(|row| suites.contains(&row.suite));
    }

    fn row(&mut self, suite: Suite, name: &str, goal: Goal) -> &mut Row {
        let found = self.rows.iter().position(|row| row.suite == suite && row.name == name);
        let at = found.unwrap_or_else(|| {
            let at = self.rows.partition_point(|row| row.suite <= suite);
            self.rows.insert(at, Row { suite, name: name.into(), goal, samples: BTreeMap::new() });
            at
        });
        self.rows[at].goal = goal;
        &mut self.rows[at]
    }
}

impl Row {
    fn median(&self, product: Product) -> Option<f64> {
        self.samples.get(&product).map(|samples| median(samples))
    }

    fn better_by(&self) -> Option<f64> {
        let ratio = self.median(Product::Kafka)? / self.median(Product::Tidemark)?;
        match self.goal {
            Goal::LowerBy(_) | Goal::Lower => Some(ratio),
            Goal::HigherBy(_) | Goal::Higher => Some(ratio.recip()),
            Goal::AtMost(_) | Goal::AtLeast(_) | Goal::None => None,
        }
    }

    fn target(&self) -> String {
        let own = self.median(Product::Tidemark);
        let (target, is_met) = match self.goal {
            Goal::LowerBy(least) | Goal::HigherBy(least) => {
                (format!("{least}x"), self.better_by().map(|ratio| ratio >= least))
            }
            Goal::AtMost(most) => (format!("at most {most}"), own.map(|own| own <= most)),
            Goal::AtLeast(least) => (format!("at least {least}"), own.map(|own| own >= least)),
            Goal::Lower | Goal::Higher | Goal::None => return String::new(),
        };
        target + is_met.map_or("", |is_met| if is_met { ", met" } else { ", MISSED" })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        writeln!(
            out,
            "  {:width$}{:>11}{:>11}{:>11}  Target",
            "", "Kafka", "Tidemark", "Better by"
        )?;
        for rows in self.rows.chunk_by(|one, next| one.suite == next.suite) {
            writeln!(out, "{}", rows[0].suite)?;
            for row in rows {
                let [kafka, tidemark, ratio] =
                    [row.median(Product::Kafka), row.median(Product::Tidemark), row.better_by()]
                        .map(|figure| figure.map(rounded).unwrap_or_default());
                let (name, target) = (&row.name, row.target());
                let line = format!("{name:width$}{kafka:>11}{tidemark:>11}{ratio:>11}  {target}");
                writeln!(out, "  {}", line.trim_end())?;
            }
        }
        Ok(())
    }
}
