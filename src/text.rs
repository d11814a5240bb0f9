//! Showing other people's bytes as text, so that none of them can steer a terminal or a reader's eye.

use std::fmt::Write;

/// Control characters, and those that reorder or hide text.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// One line, with what is unsafe or is not UTF-8 spelled out. A backslash stays as it is.
pub fn shown(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::with_capacity(bytes.as_ref().len());
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                _ if character.is_ascii_control() => _ = write!(text, "\\x{:02x}", character as u8),
                _ if is_unsafe(character) => text.extend(character.escape_unicode()),
                _ => text.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// One line of JSON that means the same as `value`, and has no unsafe character.
pub fn safe_json(value: &serde_json::Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match is_unsafe(character) {
            true => _ = write!(text, "\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

#[test]
fn nothing_that_steers_a_terminal_gets_through() {
    let hostile = "a\x1b[2J\n\u{9b}\u{202e}\x7f\\é";
    assert_eq!(
        shown([hostile.as_bytes(), b"\xff"].concat()),
        r"a\x1b[2J\n\u{9b}\u{202e}\x7f\é\xff"
    );
    let json = safe_json(&hostile.into());
    assert!(!json.contains(is_unsafe));
    assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
}
