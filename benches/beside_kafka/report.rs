//! Both products' figures, side by side.

use std::collections::BTreeMap;
use std::fmt;

use crate::product::Product;

#[derive(Clone, Copy)]
pub enum Goal {
    /// Kafka's figure should be at least so many times Tidemark's.
    LowerBy(f64),
    Lower,
    Higher,
    /// It only helps to judge the others.
    None,
}

struct Row {
    name: String,
    goal: Goal,
    samples: BTreeMap<Product, Vec<f64>>,
}

#[derive(Default)]
pub struct Report {
    product: Option<Product>,
    rows: Vec<Row>,
}

impl Report {
    /// The samples that follow are this product's.
    pub fn turn_to(&mut self, product: Product) {
        self.product = Some(product);
    }

    /// One round's sample. A row shows the median of its samples.
    pub fn add(&mut self, name: &str, goal: Goal, sample: f64) {
        eprintln!("  {name}: {sample:.1}");
        let at = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.to_owned(), goal, samples: BTreeMap::new() });
            self.rows.len() - 1
        });
        let samples = self.rows[at].samples.entry(self.product.unwrap()).or_default();
        samples.push(sample);
        samples.sort_by(f64::total_cmp);
    }
}

impl Row {
    fn median(&self, product: Product) -> Option<f64> {
        let sorted = self.samples.get(&product)?;
        Some(sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]))
    }

    fn better_by(&self) -> Option<f64> {
        let ratio = self.median(Product::Kafka)? / self.median(Product::Tidemark)?;
        match self.goal {
            Goal::LowerBy(_) | Goal::Lower => Some(ratio),
            Goal::Higher => Some(ratio.recip()),
            Goal::None => None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        writeln!(out, "{:width$}{:>11}{:>11}{:>11}  Target", "", "Kafka", "Tidemark", "Better by")?;
        let shown = |figure: Option<f64>, decimals: usize| {
            figure.map(|figure| format!("{figure:.decimals$}")).unwrap_or_default()
        };
        for row in &self.rows {
            let target = match (row.goal, row.better_by()) {
                (Goal::LowerBy(least), Some(ratio)) if ratio >= least => format!("{least}, met"),
                (Goal::LowerBy(least), Some(_)) => format!("{least}, MISSED"),
                _ => String::new(),
            };
            let [kafka, tidemark] =
                [Product::Kafka, Product::Tidemark].map(|product| shown(row.median(product), 1));
            let (name, ratio) = (&row.name, shown(row.better_by(), 2));
            writeln!(out, "{name:width$}{kafka:>11}{tidemark:>11}{ratio:>11}  {target}")?;
        }
        Ok(())
    }
}
