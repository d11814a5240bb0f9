//! Prometheus's text format.

use std::fmt::{Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Page {
    pub text: String,
    /// The name of the family that was begun last.
    family: String,
}

impl Page {
    /// A counter's name ends in `_total`. Its samples follow.
    pub fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, "histogram", help)
    }

    /// A family with one sample.
    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help).sample(&[], value);
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.part("", labels, value);
    }

    /// A histogram's `_bucket`, `_sum` or `_count`.
    pub fn part(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let _ = write!(self.text, "{}{suffix}", self.family);
        for (at, (name, text)) in labels.iter().enumerate() {
            // Escaping the backslash first keeps different names apart.
            let text = crate::text::shown(text.replace('\\', r"\\"))
                .replace('\\', r"\\")
                .replace('"', "\\\"");
            let _ = write!(self.text, "{}{name}=\"{text}\"", if at == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    fn begin(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        self.family = format!("tidemark_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.family);
        self
    }
}

#[test]
fn a_label_cannot_end_its_value_or_its_line() {
    let mut page = Page::default();
    page.family("x_total", "Help.").sample(&[("a", "\"} 1\n"), ("b", "\\n")], 2);
    let sample = r#"tidemark_x_total{a="\"} 1\\n",b="\\\\n"} 2"#;
    assert_eq!(
        page.text,
        format!("# HELP tidemark_x_total Help.\n# TYPE tidemark_x_total counter\n{sample}\n")
    );
}
