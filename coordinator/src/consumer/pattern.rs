//! Regular expressions in RE2's syntax, which must match a topic's whole name.
//!
//! They compile under a shard's lock, and the regex crate limits a pattern's size only after it has
//! built and case-folded its classes. Names are ASCII, so it is never given a Unicode class.

use protocol::{ErrorCode, Refusal};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, HirKind};

use crate::stored::MAX_ID_BYTES;

const MAX_COMPILED_BYTES: usize = 2 << 20;
/// A few bytes can compile to megabytes, and every member may bring its own.
const MAX_KEPT_BYTES: usize = 32 << 10;
/// Each is looked up in Unicode's tables.
const MAX_UNICODE_CLASSES: usize = 100;
/// The parser goes over a group's contents again for each group around it.
const MAX_DEPTH: usize = 16;
/// Stands for every character that no name has.
const NOT_ASCII: &str = r"\xFF";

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
    let mut builder = RegexBuilder::new(&whole);
    builder.unicode(false).octal(true).size_limit(max_bytes).dfa_size_limit(max_bytes);
    builder.build().map_err(|error| {
        let text = error.to_string();
        refuse(text.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Rewrites what the regex crate would take otherwise than RE2, or at a high cost.
fn translate(pattern: &str) -> Result<String, &'static str> {
    let (mut rest, mut out) = (pattern, String::new());
    let (mut depth, mut unicode_classes) = (0usize, 0);
    // Where in `out` the items of an open class begin.
    let mut class_start = None;
    while let Some(next) = rest.chars().next() {
        let after = &rest[next.len_utf8()..];
        let mut length = next.len_utf8();
        let (mut is_literal, mut rewritten) = (false, None);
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
                Some(letter @ ('p' | 'P')) => {
                    unicode_classes += 1;
                    if unicode_classes > MAX_UNICODE_CLASSES {
                        return Err("it has too many Unicode classes");
                    }
                    let (name, name_length) = argument(&after[1..])?;
                    length = 2 + name_length;
                    rewritten = Some(ascii_part(name, letter == 'P')?);
                }
                Some('x') if after[1..].starts_with('{') => {
                    let (digits, digits_length) = argument(&after[1..])?;
                    let code = u32::from_str_radix(digits, 16).ok().and_then(char::from_u32);
                    let is_ascii = code.ok_or("an escape names no character")?.is_ascii();
                    length = 2 + digits_length;
                    rewritten = (!is_ascii).then(|| NOT_ASCII.to_owned());
                }
                Some(escaped) => length += escaped.len_utf8(),
                None => return Err("it ends in a backslash"),
            },
            ('[', None) => {
                length += usize::from(after.starts_with('^'));
                class_start = Some(out.len() + length);
            }
            ('[', Some(_)) => match after_named_class(after) {
                Some(tail) => length = rest.len() - tail.len(),
                None => is_literal = true,
            },
            (']', Some(start)) if start == out.len() => is_literal = true,
            (']', Some(_)) => class_start = None,
            // So no group opens unchecked, even where the crate ends a class sooner.
            ('&' | '~' | '(' | ')', Some(_)) => is_literal = true,
            ('-', Some(_)) => is_literal = out.ends_with('-') && !out.ends_with("\\-"),
            ('{', None) => is_literal = !starts_with_count(after),
            ('(', None) => {
                depth += 1;
                if depth > MAX_DEPTH {
                    return Err("its groups are nested too deeply");
                }
                let (flags, tail) = group_opening(after)?;
                length = rest.len() - tail.len();
                rewritten = Some(format!("(?{flags}"));
            }
            // It would close the group that anchors the pattern.
            (')', None) => {
                depth = depth.checked_sub(1).ok_or("a group is closed, and never opened")?
            }
            _ if !next.is_ascii() => rewritten = Some(NOT_ASCII.to_owned()),
            _ => {}
        }
        if is_literal {
            out.push('\\');
        }
        out.push_str(rewritten.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    if class_start.is_some() { Err("a class is not closed") } else { Ok(out) }
}

/// An escape's one character, or what it has in braces, and the bytes that this takes.
fn argument(text: &str) -> Result<(&str, usize), &'static str> {
    match text.strip_prefix('{') {
        Some(inner) => {
            let (inner, _) = inner.split_once('}').ok_or("a brace is not closed")?;
            Ok((inner, inner.len() + 2))
        }
        None => Ok((text.get(..1).ok_or("a Unicode class has no name")?, 1)),
    }
}

/// A class of bytes that does for a Unicode class, within another class too.
fn ascii_part(name: &str, is_negated: bool) -> Result<String, &'static str> {
    const UNKNOWN: &str = "it names an unknown Unicode class";
    let (name, is_negated) =
        name.strip_prefix('^').map_or((name, is_negated), |name| (name, !is_negated));
    if !name.chars().all(|it| it.is_ascii_alphabetic() || it == '_') {
        return Err(UNKNOWN);
    }
    let parsed = regex_syntax::parse(&format!(r"\p{{{name}}}")).map_err(|_| UNKNOWN)?;
    let mut out = String::from(if is_negated { "[^" } else { "[" });
    // A class of one character parses as a literal, and none of those is ASCII.
    if let HirKind::Class(Class::Unicode(class)) = parsed.kind() {
        for range in class.iter().take_while(|range| range.start().is_ascii()) {
            let (start, end) = (u32::from(range.start()), u32::from(range.end()).min(0x7f));
            out.push_str(&format!(r"\x{start:02X}-\x{end:02X}"));
        }
    }
    Ok(out + NOT_ASCII + "]")
}

/// What follows `:alpha:]` or `:^alpha:]`.
fn after_named_class(text: &str) -> Option<&str> {
    let name = text.strip_prefix(":^").or(text.strip_prefix(':'))?;
    name.trim_start_matches(|it: char| it.is_ascii_lowercase()).strip_prefix(":]")
}

/// Splits what follows a `(` into what to put after `(?`, and the rest. No group captures, since a
/// search can take memory for each capture in each state.
fn group_opening(text: &str) -> Result<(&str, &str), &'static str> {
    let Some(text) = text.strip_prefix('?') else { return Ok((":", text)) };
    if let Some(name) = text.strip_prefix("P<").or(text.strip_prefix('<')) {
        let tail = name.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
        let tail = tail.strip_prefix('>').filter(|_| tail.len() < name.len());
        return Ok((":", tail.ok_or("it looks behind, or a group's name is malformed")?));
    }
    let tail = text.trim_start_matches(['i', 'm', 's', 'U', '-']);
    match tail.chars().next() {
        Some(':' | ')') => Ok(text.split_at(text.len() - tail.len())),
        _ => Err("it looks ahead, or has a flag other than i, m, s and U"),
    }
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
    use super::{compile, compile_to_keep, translate};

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
            (r"(?i:a)(?P<x>b)(?<y>c)(?s-i)d", "Abcd", "AbcD"),
            (r"[\pL\p{Nd}-]{1,249}\p{Pc}", "a-Z9_", "a.b_"),
            (r"\PL\p{^Latin}\P{^Ll}", "1.a", "1.A"),
            (r"(?i)\p{Lu}[^\p{Lu}]\P{Lu}", "a11", "a1a"),
            (r"\p{Greek}|\p{Zl}|\P{Any}|a\p{Any}", "ab", "b"),
            (r"[b-é]é?[^\x{100}-\x{10FFFF}]", "za", "aa"),
            ("[[:^alpha:]][[:a]", "1:", "a:"),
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

    #[test]
    fn what_is_slow_to_compile_never_reaches_the_compiler() {
        let folded = |count| format!("(?i)(?:{}){{0}}", r"\p{Any}".repeat(count));
        assert_eq!(translate(&folded(1)).unwrap(), r"(?i)(?:[\x00-\x7F\xFF]){0}");
        let nested = |depth| "(a".repeat(depth) + &")".repeat(depth);
        assert!(compile(&folded(100)).is_ok());
        assert_eq!(compile(&nested(16)).unwrap().captures_len(), 1);
        for pattern in [folded(101), nested(17)] {
            assert!(compile(&pattern).is_err(), "{pattern}");
        }
        for pattern in ["(?u)a", "(?iu:a)", "(?x)a", r"(\Q\E?u)a", "[[:a]](?u)[[:alpha:]]"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
        assert!(compile("[A-[:alpha:](?u)]").unwrap().is_match(b"Au)]"));
    }

    #[test]
    fn a_long_list_of_names_is_a_pattern() {
        let names = (0..1000).map(|n| format!(r"{n}\.orders\.europe-west\.v2"));
        let regex = compile(&Vec::from_iter(names).join("|")).unwrap();
        assert!(regex.is_match(b"999.orders.europe-west.v2"));
    }
}
