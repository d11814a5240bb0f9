//! The ratios that have a target, as bars on a logarithmic scale.

use super::{Goal, Report, Row, rounded};
use crate::suites::Suite;

const WIDTH: f64 = 860.0;
const LINE_HEIGHT: f64 = 20.0;
const BAR_HEIGHT: f64 = 13.0;
const LABELS_END: f64 = 400.0;
const BARS_START: f64 = LABELS_END + 12.0;
/// It leaves room for the longest bar's number.
const BARS_END: f64 = WIDTH - 60.0;
/// The image cannot know its page's colour, so it has no ground and only tones of middle lightness.
const INK: &str = "#767d86";
const AHEAD: &str = "#2f86d6";
const BEHIND: &str = "#d9702a";
const TITLE: &str = "How many times better Tidemark is than Kafka, on a logarithmic scale";

/// From ratios to places.
struct Scale {
    lowest: f64,
    highest: f64,
}

impl Scale {
    fn place(&self, ratio: f64) -> f64 {
        let part = (ratio / self.lowest).ln() / (self.highest / self.lowest).ln();
        BARS_START + part * (BARS_END - BARS_START)
    }

    fn marks(&self) -> impl Iterator<Item = f64> {
        let marks = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0].into_iter();
        marks.filter(|mark| (self.lowest..=self.highest).contains(mark))
    }
}

impl Report {
    pub fn chart(&self) -> Result<String, String> {
        let bars: Vec<(&Row, f64)> = self.rows.iter().filter_map(bar).collect();
        if bars.is_empty() {
            return Err("a chart needs figures of both products".to_owned());
        }
        let ratios = || bars.iter().map(|&(_, ratio)| ratio);
        let scale =
            Scale { lowest: ratios().fold(1.0, f64::min), highest: ratios().fold(3.0, f64::max) };
        let (top, even) = (2.5 * LINE_HEIGHT, scale.place(1.0));
        let (mut body, mut y) = (String::new(), top);
        for bars in bars.chunk_by(|one, next| one.0.suite == next.0.suite) {
            y += LINE_HEIGHT / 3.0;
            body +=
                &text(4.0, y + BAR_HEIGHT, r#"font-weight="bold""#, &bars[0].0.suite.to_string());
            for &(row, ratio) in bars {
                let (end, colour) = (scale.place(ratio), if ratio < 1.0 { BEHIND } else { AHEAD });
                let (x, width, middle) = (end.min(even), (end - even).abs().max(1.0), y + 2.0);
                body += &text(LABELS_END, y + BAR_HEIGHT, r#"text-anchor="end""#, &row.name);
                body += &rectangle([x, middle, width, BAR_HEIGHT], &format!(r#"fill="{colour}""#));
                let number = format!("{}×", rounded(ratio));
                body += &text(x + width + 5.0, y + BAR_HEIGHT, r#"font-weight="bold""#, &number);
                y += LINE_HEIGHT;
            }
        }
        let mut grid = text(WIDTH / 2.0, 16.0, r#"text-anchor="middle" font-size="15""#, TITLE);
        for mark in scale.marks() {
            let (x, opacity) = (scale.place(mark), if mark == 1.0 { 1.0 } else { 0.25 });
            grid += &rectangle([x - 0.5, top, 1.0, y - top], &format!(r#"opacity="{opacity}""#));
            grid += &text(x, top - 5.0, r#"text-anchor="middle""#, &format!("{mark}×"));
        }
        let height = (y + LINE_HEIGHT / 2.0).ceil();
        Ok(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" font-family=\"sans-serif\" \
             font-size=\"12\" fill=\"{INK}\">\n<title>{TITLE}</title>\n{grid}{body}</svg>\n"
        ))
    }
}

/// Thousands of partitions overload Kafka on a small machine, so those ratios would mislead.
fn bar(row: &Row) -> Option<(&Row, f64)> {
    let has_target = matches!(row.goal, Goal::LowerBy(_) | Goal::HigherBy(_));
    let ratio = row.better_by().filter(|ratio| ratio.is_normal())?;
    (has_target && row.suite != Suite::Scale).then_some((row, ratio))
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{words}</text>\n")
}

fn rectangle([x, y, width, height]: [f64; 4], attributes: &str) -> String {
    let size = format!("width=\"{width:.1}\" height=\"{height:.1}\"");
    format!("<rect x=\"{x:.1}\" y=\"{y:.1}\" {size} {attributes}/>\n")
}
