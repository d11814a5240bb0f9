//! Regular expressions in RE2's syntax, which must match a topic's whole name.

use protocol::{ErrorCode, Refusal};
use regex::bytes::{Regex, RegexBuilder};

use crate::stored::MAX_ID_BYTES;

const MAX_COMPILED_BYTES: usize = 2 << 20;
/// A few bytes can compile to megabytes, and every member may bring its own.
const MAX_KEPT_BYTES: usize = 32 << 10;

pub fn compile(pattern: &str) -> Result<Regex, Refusal> {
    compile_within(pattern, MAX_COMPILED_BYTES)
}

/// `None` if it is to be compiled for each use.
pub fn compile_to_keep(pattern: &str) -> Option<Regex> {
    compile_within(pattern, MAX_KEPT_BYTES).ok()
}

fn compile_within(pattern: &str, max_bytes: usize) -> Result<Regex, Refusal> {
    let refuse = |why: &str| {
        ErrorCode::INVALID_REGULAR_EXPRESSION
            .because(format!("The pattern '{pattern:.200}' is not valid: {why}."))
    };
    if pattern.len() > MAX_ID_BYTES {
        return Err(refuse("it is too long"));
    }
    let whole = format!("^(?:{})$", translate(pattern).map_err(refuse)?);
    let build = |is_unicode| {
        let mut builder = RegexBuilder::new(&whole);
        builder.unicode(is_unicode).octal(true).size_limit(max_bytes);
        builder.dfa_size_limit(max_bytes).build()
    };
    // Names are ASCII, and Unicode's classes are large, so they are used only if they are named.
    build(false).or_else(|_| build(true)).map_err(|error| {
        let text = error.to_string();
        refuse(text.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Rewrites what RE2 takes literally, and the regex crate does not.
fn translate(pattern: &str) -> Result<String, &'static str> {
    let (mut rest, mut out, mut depth) = (pattern, String::new(), 0usize);
    // Where in `out` the items of an open class begin.
    let mut class_start = None;
    while let Some(next) = rest.chars().next() {
        let after = &rest[next.len_utf8()..];
        let through = |end: &str| rest.find(end).map(|at| at + end.len());
        let mut length = next.len_utf8();
        let mut is_literal = false;
        match (next, class_start) {
            ('\\', _) => match after.chars().next() {
                Some('Q') => {
                    let (quoted, tail) = after[1..].split_once("\\E").unwrap_or((&after[1..], ""));
                    out.push_str(&regex::escape(quoted));
                    rest = tail;
                    continue;
                }
                Some('<' | '>') => {
                    rest = after;
                    continue;
                }
                Some('p' | 'P' | 'x') if after[1..].starts_with('{') => {
                    length = through("}").ok_or("a brace is not closed")?;
                }
                Some(escaped) => length += escaped.len_utf8(),
                None => return Err("it ends in a backslash"),
            },
            ('[', None) => {
                length += usize::from(after.starts_with('^'));
                class_start = Some(out.len() + length);
            }
            ('[', Some(_)) => match through(":]").filter(|_| after.starts_with(':')) {
                Some(named_class) => length = named_class,
                None => is_literal = true,
            },
            (']', Some(start)) if start == out.len() => is_literal = true,
            (']', Some(_)) => class_start = None,
            ('&' | '~', Some(_)) => is_literal = true,
            ('-', Some(_)) => is_literal = out.ends_with('-') && !out.ends_with("\\-"),
            ('{', None) => is_literal = !starts_with_count(after),
            ('(', None) => depth += 1,
            // It would close the group that anchors the pattern.
            (')', None) => {
                depth = depth.checked_sub(1).ok_or("a group is closed, and never opened")?
            }
            _ => {}
        }
        if is_literal {
            out.push('\\');
        }
        out.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    if class_start.is_some() { Err("a class is not closed") } else { Ok(out) }
}

/// `3}`, `3,}` or `3,5}`.
fn starts_with_count(text: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').map_or(rest, |rest| rest.trim_start_matches(is_digit));
    text.starts_with(is_digit) && rest.starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::{compile, compile_to_keep};

    #[test]
    fn a_pattern_means_what_it_does_in_re2() {
        let cases = [
            ("orders.*", "orders-eu", "old-orders"),
            ("a|ab", "ab", "abc"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"\Qa.b", "a.b", "axb"),
            (r"(?i)LOG_\w{1,249}", "log_x", "log_"),
            ("[a&&b]", "a", "c"),
            ("[[a]x", "ax", "bx"),
            ("[]a]", "a", "b"),
            ("[^]a]", "b", "a"),
            ("[[:digit:]_-]+", "1_-", "a"),
            (r"\p{Lu}\x{61}", "Aa", "aa"),
            ("a{2}|b{|c{,2}", "aa", "cc"),
            (r"\<|[(]|x", "x", "y"),
        ];
        for (pattern, good, bad) in cases {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(good.as_bytes()), "{pattern} on {good}");
            assert!(!regex.is_match(bad.as_bytes()), "{pattern} on {bad}");
        }
    }

    #[test]
    fn only_a_small_pattern_is_kept_compiled() {
        let large = "t|(a{999}){9}";
        assert!(compile(large).is_ok() && compile_to_keep(large).is_none());
        assert!(compile_to_keep(r"(orders|billing)-\w+\..*").is_some());
    }

    #[test]
    fn a_malformed_or_enormous_pattern_is_refused() {
        for pattern in ["(", ")(", "a)|(b", "[a", "a\\", "*", "(?=a)", "((a{999}){999}){999}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
