//! JAAS, as `sasl.jaas.config` and login files have it. No error quotes it, as it holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;
use std::vec::IntoIter;

/// The setting that names such a file.
pub const JAAS_FILE: &str = "java.security.auth.login.config";

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub struct Module {
    pub class: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Sign(char),
}

type Tokens = Peekable<IntoIter<Token>>;

/// The value of `sasl.jaas.config`.
pub fn parse_modules(text: &str) -> Result<Vec<Module>, &'static str> {
    let tokens = &mut tokenise(text)?;
    let modules = modules(tokens)?;
    tokens.next().map_or(Ok(modules), |_| Err("it has a stray sign"))
}

/// A login file's sections, by name.
pub fn parse_file(text: &str) -> Result<BTreeMap<String, Vec<Module>>, &'static str> {
    const SHAPE: &str = "a section must have the form Name { ... };";
    let (tokens, mut sections) = (&mut tokenise(text)?, BTreeMap::new());
    while tokens.peek().is_some() {
        let name = text_of(tokens).filter(|_| skip(tokens, '{')).ok_or(SHAPE)?;
        sections.insert(name, modules(tokens)?);
        (skip(tokens, '}') && skip(tokens, ';')).then_some(()).ok_or(SHAPE)?;
    }
    Ok(sections)
}

fn modules(tokens: &mut Tokens) -> Result<Vec<Module>, &'static str> {
    let mut modules = Vec::new();
    while let Some(class) = text_of(tokens) {
        let flag = text_of(tokens).filter(|flag| FLAGS.contains(&&*flag.to_lowercase()));
        flag.ok_or("a login module's name must be followed by `required`")?;
        let mut options = BTreeMap::new();
        while let Some(key) = text_of(tokens) {
            let value = skip(tokens, '=').then(|| text_of(tokens)).flatten();
            options.insert(key, value.ok_or("an option must have the form name=\"value\"")?);
        }
        skip(tokens, ';').then_some(()).ok_or("a login module must end with a semicolon")?;
        modules.push(Module { class, options });
    }
    Ok(modules)
}

fn text_of(tokens: &mut Tokens) -> Option<String> {
    match tokens.next_if(|token| matches!(token, Token::Text(_)))? {
        Token::Text(text) => Some(text),
        Token::Sign(_) => None,
    }
}

fn skip(tokens: &mut Tokens, sign: char) -> bool {
    tokens.next_if_eq(&Token::Sign(sign)).is_some()
}

fn tokenise(text: &str) -> Result<Tokens, &'static str> {
    let is_sign = |it: char| "=;{}".contains(it);
    let (mut rest, mut tokens) = (text.trim_start_matches('\u{feff}').chars(), Vec::new());
    loop {
        let text = rest.as_str().trim_start();
        rest = text.chars();
        match rest.next() {
            None => return Ok(tokens.into_iter().peekable()),
            Some('/') if text.starts_with("//") => {
                rest = text.split_once('\n').unwrap_or_default().1.chars()
            }
            Some('/') if text.starts_with("/*") => {
                rest = text.split_once("*/").ok_or("a comment has no end")?.1.chars()
            }
            Some(quote @ ('"' | '\'')) => {
                tokens.push(Token::Text(unquote(&mut rest, quote).ok_or("a quote has no end")?))
            }
            Some(sign) if is_sign(sign) => tokens.push(Token::Sign(sign)),
            Some(_) => {
                let end =
                    text.find(|it: char| it.is_whitespace() || is_sign(it)).unwrap_or(text.len());
                tokens.push(Token::Text(text[..end].to_owned()));
                rest = text[end..].chars();
            }
        }
    }
}

fn unquote(rest: &mut Chars<'_>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match rest.next()? {
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            end if end == quote => return Some(text),
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_escaped_and_commented() {
        let text = r#"KafkaServer { // the broker's
            a.Plain REQUIRED /* users: */ user_a-b="p;\"//x" user_c = 'q' debug=true; b.Scram optional; };"#;
        let modules = &parse_file(text).unwrap()["KafkaServer"];
        let options = Vec::from_iter(modules[0].options.iter().map(|(key, it)| (&**key, &**it)));
        assert_eq!(options, [("debug", "true"), ("user_a-b", "p;\"//x"), ("user_c", "q")]);
        assert_eq!((&*modules[1].class, modules.len()), ("b.Scram", 2));
    }

    #[test]
    fn a_slip_is_named() {
        for (text, word) in [
            ("A required a=\"b\"", "semicolon"),
            ("A a=\"b\";", "required"),
            ("A required a;", "name="),
            ("A required a=\"b;", "quote"),
            ("A required; }", "stray"),
        ] {
            assert!(parse_modules(text).err().unwrap().contains(word), "{text}");
        }
    }
}
