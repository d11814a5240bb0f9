//! One row of the table: a setting's type, default and valid values, and what we do about it.

/// The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Valid {
    Any,
    Within(i64, i64),
    /// From zero to this.
    Fraction(f64),
    /// For a list, each of its items.
    OneOf(&'static [&'static str]),
    OneOfAnyCase(&'static [&'static str]),
    GzipLevel,
    Replicas,
    HostCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Support {
    /// With what it does.
    Honoured(&'static str),
    /// Supported as far as the topic key that inherits from it is.
    TopicDefault,
    /// With the reason.
    NoEffect(&'static str),
    /// Any value but the default, or an empty one, is a promise that we cannot keep.
    Refused { cause: &'static str, cure: &'static str },
}

#[derive(Debug)]
pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
    pub default: Option<&'static str>,
    pub valid: Valid,
    /// Kafka lets it change while a broker runs.
    pub dynamic: bool,
    /// DescribeConfigs shows it even when it is not set.
    pub listed: bool,
    /// The broker keys that give a topic key its default, strongest first.
    pub inherits: &'static [&'static str],
}

pub(super) const fn key(name: &'static str, kind: Kind, support: Support) -> Key {
    let valid = Valid::Any;
    Key { name, kind, support, default: None, valid, dynamic: false, listed: true, inherits: &[] }
}

impl Key {
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn valid(self, valid: Valid) -> Self {
        Self { valid, ..self }
    }

    pub const fn min(self, least: i64) -> Self {
        self.within(least, i64::MAX)
    }

    pub const fn within(self, least: i64, most: i64) -> Self {
        self.valid(Valid::Within(least, most))
    }

    pub const fn dynamic(self) -> Self {
        Self { dynamic: true, ..self }
    }

    pub const fn unlisted(self) -> Self {
        Self { listed: false, ..self }
    }

    pub const fn inherits(self, inherits: &'static [&'static str]) -> Self {
        Self { inherits, ..self }
    }

    /// The value as Kafka would print it, if it is valid.
    pub fn normalise(&self, text: &str) -> Option<String> {
        let text = text.trim();
        match self.kind {
            Kind::Boolean => Some(text.to_lowercase()).filter(|word| word.parse::<bool>().is_ok()),
            Kind::Short | Kind::Int | Kind::Long => {
                let (least, most) = self.bounds();
                let number: i64 = text.parse().ok()?;
                let excluded = self.valid == Valid::GzipLevel && number == 0;
                ((least..=most).contains(&number) && !excluded).then(|| number.to_string())
            }
            Kind::Double => {
                let number: f64 = text.parse().ok()?;
                let fits = match self.valid {
                    Valid::Fraction(most) => (0.0..=most).contains(&number),
                    _ => !number.is_nan(),
                };
                fits.then(|| text.to_owned())
            }
            Kind::List => self.normalise_list(text),
            Kind::Text | Kind::Class | Kind::Password => self.allows(text).then(|| text.to_owned()),
        }
    }

    fn normalise_list(&self, text: &str) -> Option<String> {
        if text.is_empty() || (self.valid == Valid::Replicas && text == "*") {
            return Some(text.to_owned());
        }
        let mut seen = std::collections::BTreeSet::new();
        let mut items: Vec<&str> = text.split(',').map(str::trim).collect();
        if !items.iter().all(|item| self.allows(item)) {
            return None;
        }
        items.retain(|&item| !item.is_empty() && seen.insert(item));
        Some(items.join(","))
    }

    fn allows(&self, word: &str) -> bool {
        let is_id = |text: &str| text.bytes().all(|b| b.is_ascii_digit()) && !text.is_empty();
        match self.valid {
            Valid::OneOf(words) => words.contains(&word),
            Valid::OneOfAnyCase(words) => words.iter().any(|w| w.eq_ignore_ascii_case(word)),
            Valid::Replicas => {
                word.is_empty() || word.split_once(':').is_some_and(|(a, b)| is_id(a) && is_id(b))
            }
            Valid::HostCounts => super::connections::host_counts(word).is_some(),
            _ => true,
        }
    }

    fn bounds(&self) -> (i64, i64) {
        let (least, most) = match self.kind {
            Kind::Short => (i16::MIN.into(), i16::MAX.into()),
            Kind::Int => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        match self.valid {
            Valid::Within(low, high) => (low.max(least), high.min(most)),
            Valid::GzipLevel => (-1, 9),
            _ => (least, most),
        }
    }

    /// What a valid value looks like, to follow "use".
    pub fn expectation(&self) -> String {
        match (self.kind, self.valid) {
            (_, Valid::GzipLevel) => "a whole number from 1 to 9, or -1".into(),
            (_, Valid::Replicas) => "a list of partition:broker pairs, or *".into(),
            (_, Valid::HostCounts) => "a list of host:count pairs".into(),
            (_, Valid::Fraction(most)) => format!("a number from 0 to {most}"),
            (Kind::List, Valid::OneOf(words)) => format!("a list out of {}", words.join(", ")),
            (_, Valid::OneOf(words) | Valid::OneOfAnyCase(words)) => {
                let named = words.iter().copied().filter(|word| !word.is_empty());
                format!("one of {}", Vec::from_iter(named).join(", "))
            }
            (Kind::Boolean, _) => "true or false".into(),
            (Kind::Short | Kind::Int | Kind::Long, _) => match self.bounds() {
                (i64::MIN, _) => "a whole number".into(),
                (least, i64::MAX) => format!("a whole number from {least}"),
                (least, most) => format!("a whole number from {least} to {most}"),
            },
            (Kind::Double, _) => "a number".into(),
            (Kind::List, _) => "a list".into(),
            (Kind::Text | Kind::Class | Kind::Password, _) => "text".into(),
        }
    }
}

/// The items of a list that has been normalised.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> + Clone {
    list.split(',').filter(|item| !item.is_empty())
}
