//! Java's properties syntax.

use std::iter::Peekable;
use std::str::Chars;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// Where it starts, counted from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// The bytes are UTF-8, or UTF-16 behind a byte-order mark. Comments may hold anything.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)));
    let mut entries = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        let mut part = first;
        while let Some(start) = continued(part) {
            whole.push_str(start);
            part = lines.next().map_or("", |(_, next)| next);
        }
        whole.push_str(part);
        if !whole.is_empty() {
            let (key, value) = split(&whole).map_err(|problem| SyntaxError { line, problem })?;
            entries.push(Entry { line, key, value });
        }
    }
    Ok(entries)
}

/// What other formats would take out of a value, and this one leaves in.
pub(super) fn oddity(value: &str) -> Option<&'static str> {
    if value.starts_with(['"', '\'']) {
        Some("the quotes are part of the value")
    } else if value.contains(" #") || value.contains("\t#") {
        Some("the # and what follows it are part of the value")
    } else {
        None
    }
}

/// The line without its last backslash, if that one is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

fn split(line: &str) -> Result<(String, String), &'static str> {
    if line.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err("this line is not UTF-8 text; save the file as UTF-8");
    }
    let mut rest = line.chars().peekable();
    let key = unescape_until(&mut rest, |c| c == '=' || c == ':' || BLANKS.contains(&c))?;
    while rest.next_if(|c| BLANKS.contains(c)).is_some() {}
    rest.next_if(|&c| c == '=' || c == ':');
    while rest.next_if(|c| BLANKS.contains(c)).is_some() {}
    Ok((key, unescape_until(&mut rest, |_| false)?))
}

fn unescape_until(
    rest: &mut Peekable<Chars<'_>>,
    is_end: impl Fn(char) -> bool,
) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str = "a \\u escape is malformed; write a plain backslash as \\\\";
    // Escapes name UTF-16 units, and two of them may make one character.
    let mut units = Vec::new();
    while let Some(character) = rest.next_if(|&c| !is_end(c)) {
        let plain = match character {
            '\\' => match rest.next() {
                Some('u') => {
                    let unit = (0..4).try_fold(0, |n, _| Some(n * 16 + rest.next()?.to_digit(16)?));
                    units.push(unit.ok_or(BAD_ESCAPE)? as u16);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            },
            other => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(bytes: &[u8]) -> String {
        let show = |Entry { line, key, value }| format!("{line}[{key}][{value}]");
        match parse(bytes) {
            Ok(entries) => entries.into_iter().map(show).collect::<Vec<_>>().join(" "),
            Err(SyntaxError { line, problem }) => format!("{line}: {problem}"),
        }
    }

    #[test]
    fn lines_are_read_as_java_reads_them() {
        let cases = [
            ("a=1\nb:2\nc 3\n  d \t= 4 \ne", "1[a][1] 2[b][2] 3[c][3] 4[d][4 ] 5[e][]"),
            ("a=1\r\nb=2\rc=3\r\n", "1[a][1] 2[b][2] 3[c][3]"),
            ("# a=1\\\nb=2\n ! c=3\n\n", "2[b][2]"),
            ("a=1,\\\n   2,\\\r\n#3\nb=4\\", "1[a][1,2,#3] 4[b][4]"),
            ("a=1\\\n\nb=2", "1[a][1] 3[b][2]"),
            ("a=c:\\\\x\\\\\nb==:", "1[a][c:\\x\\] 2[b][=:]"),
            ("a\\=\\ b=\\ \\t\\:", "1[a= b][ \t:]"),
            ("a=\\u00e9\\uD83D\\uDE00é", "1[a][é😀é]"),
            ("\na=c:\\users", "2: a \\u escape is malformed; write a plain backslash as \\\\"),
        ];
        for (text, expected) in cases {
            assert_eq!(summary(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let units = || "\u{feff}a=é".encode_utf16();
        let cases: [(Vec<u8>, &str); 5] = [
            ("\u{feff}a=é".into(), "1[a][é]"),
            (units().flat_map(u16::to_le_bytes).collect(), "1[a][é]"),
            (units().flat_map(u16::to_be_bytes).collect(), "1[a][é]"),
            (b"# caf\xe9\na=1".into(), "2[a][1]"),
            (b"a=caf\xe9".into(), "1: this line is not UTF-8 text; save the file as UTF-8"),
        ];
        for (bytes, expected) in cases {
            assert_eq!(summary(&bytes), expected, "{bytes:?}");
        }
    }
}
