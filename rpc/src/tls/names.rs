//! From a client's certificate to a user's name.

use protocol::quoted;
use regex::bytes::{Regex, RegexBuilder};
use x509_parser::der_parser::asn1_rs::{Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

/// Those of RFC 2253. Java writes any other attribute as its number and its bytes.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// `ssl.principal.mapping.rules`. The first that matches gives the name.
pub struct NameRules(Vec<Rule>);

enum Rule {
    Unchanged,
    Rewrite { whole: Regex, part: Regex, replacement: String, recase: fn(&str) -> String },
}

impl Default for NameRules {
    fn default() -> Self {
        Self(vec![Rule::Unchanged])
    }
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, String> {
    X509Certificate::from_der(der).map(|it| it.1).map_err(|_| "a certificate is malformed".into())
}

impl NameRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let malformed =
                || format!("{} is neither DEFAULT nor RULE:pattern/replacement/[LU]", quoted(rest));
            let (rule, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => (Rule::Unchanged, after),
                None => {
                    let (pattern, after) =
                        rest.strip_prefix("RULE:").and_then(up_to_slash).ok_or_else(malformed)?;
                    let (replacement, after) = up_to_slash(after).ok_or_else(malformed)?;
                    let (recase, after): (fn(&str) -> String, _) = match after.split_at_checked(1) {
                        Some(("L", after)) => (str::to_lowercase, after),
                        Some(("U", after)) => (str::to_uppercase, after),
                        _ => (str::to_owned, after),
                    };
                    (Rule::rewrite(pattern, replacement, recase)?, after)
                }
            };
            rules.push(rule);
            rest = match after.trim_start() {
                "" => "",
                after => after.strip_prefix(',').ok_or_else(malformed)?.trim_start(),
            };
        }
        Ok(if rules.is_empty() { Self::default() } else { Self(rules) })
    }

    pub(super) fn user_of(&self, certificate: &[u8]) -> Result<String, String> {
        let parts = parse(certificate)?
            .subject()
            .iter()
            .map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"))
            .collect::<Vec<_>>();
        let subject = Vec::from_iter(parts.into_iter().rev()).join(",");
        self.apply(&subject).ok_or_else(|| {
            format!("none of ssl.principal.mapping.rules matches {}", quoted(&subject))
        })
    }

    fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Unchanged => Some(subject.to_owned()),
            Rule::Rewrite { whole, part, replacement, recase } => {
                whole.is_match(subject.as_bytes()).then(|| {
                    recase(&String::from_utf8_lossy(
                        &part.replace_all(subject.as_bytes(), replacement.as_bytes()),
                    ))
                })
            }
        })
    }
}

impl Rule {
    fn rewrite(
        pattern: &str,
        java_replacement: &str,
        recase: fn(&str) -> String,
    ) -> Result<Self, String> {
        let compile = |text: &str| {
            let built = RegexBuilder::new(text).unicode(false).build();
            built.map_err(|_| {
                format!(
                    "{} is not a regular expression without look-around or back-references",
                    quoted(pattern)
                )
            })
        };
        let (part, mut replacement) = (compile(pattern)?, String::new());
        let mut characters = java_replacement.chars().peekable();
        while let Some(character) = characters.next() {
            let group = characters
                .peek()
                .and_then(|it| it.to_digit(10))
                .filter(|&it| (it as usize) < part.captures_len());
            match (character, group) {
                ('$', Some(group)) => replacement += &format!("${{{group}}}"),
                ('$', None) if characters.peek() != Some(&'{') => replacement += "$$",
                ('\\', _) => replacement
                    .extend(characters.next().map(|it| it.to_string().replace('$', "$$"))),
                _ => replacement.push(character),
            }
            characters.next_if(|_| character == '$' && group.is_some());
        }
        Ok(Self::Rewrite {
            whole: compile(&format!("^(?:{pattern})$"))?,
            part,
            replacement,
            recase,
        })
    }
}

/// What comes before the first slash that is not escaped, and what after.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        character == '/' && !was_escaped
    })
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|it| it.0 == number).map(|it| it.1);
    let text = match value.tag() {
        Tag::BmpString => {
            let units = value.data.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
            String::from_utf16(&Vec::from_iter(units)).ok()
        }
        Tag::TeletexString => Some(value.data.iter().map(|&byte| char::from(byte)).collect()),
        _ => attribute.as_str().ok().map(str::to_owned),
    };
    if let Some((keyword, text)) = keyword.zip(text) {
        return format!("{keyword}={}", escaped(&text));
    }
    let der = value.to_der_vec().unwrap_or_default();
    format!(
        "{}=#{}",
        keyword.unwrap_or(&number),
        String::from_iter(der.iter().map(|it| format!("{it:02x}")))
    )
}

fn escaped(text: &str) -> String {
    let is_space = |it| it == ' ' || it == '\r';
    let inner =
        text.len() - text.trim_start_matches(is_space).len()..text.trim_end_matches(is_space).len();
    let each = text.char_indices().map(|(at, character)| match character {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => format!("\\{character}"),
        _ => character.to_string(),
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn rules_mean_what_they_do_in_kafka() {
        let rules = r"RULE:^CN=(.*?),OU=Service.*$/$1/, RULE:^CN=(.*?),O=(.*?)$/$1@$2x/L,
                      RULE:^OU=a\/(.*)$/\$$1\/$7/U";
        let rules = NameRules::parse(rules).unwrap();
        for (subject, user) in [
            ("CN=Pay,OU=Services,O=X", Some("Pay")),
            ("CN=Admin,O=Shop", Some("admin@shopx")),
            ("OU=a/b", Some("$B/$7")),
            ("O=Shop,CN=Pay,OU=Services", None),
        ] {
            assert_eq!(rules.apply(subject).as_deref(), user, "{subject}");
        }
        for faulty in ["RULE:a/b", "RULE:(/b/", "RULE:a/b/X", "DEFAULTS", "RULE:(?=a)/b/"] {
            assert!(NameRules::parse(faulty).is_err(), "{faulty}");
        }
    }

    #[test]
    fn a_subject_is_written_as_java_writes_it() {
        let mut subject = DistinguishedName::new();
        subject.push(DnType::CountryName, "DE");
        subject.push(DnType::OrganizationName, " A, B=C ");
        subject.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
        subject.push(DnType::CommonName, "Zoë");
        let mut params = CertificateParams::default();
        params.distinguished_name = subject;
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let user = NameRules::default().user_of(certificate.der()).unwrap();
        assert_eq!(user, r"CN=Zoë,2.5.4.5=#0c0137,O=\ A\, B\=C\ ,C=DE");
    }
}
