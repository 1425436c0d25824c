//! Splits a selector into words, literals and symbols.

use super::SelectorError;

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword or a header's name.
    Word(&'a str),
    /// A header's name in double quotes, which may hold any character.
    Quoted(String),
    Text(String),
    Integer(i64),
    Float(f64),
    Symbol(&'static str),
    End,
}

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 15] = ["<>", "!=", "<=", ">=", "=", "<", ">", "(", ")", ",", "+", "-", "*", "/", "%"];

/// Each token with its offset in bytes. The last is always `End`.
pub fn split(text: &str) -> Result<Vec<(usize, Token<'_>)>, SelectorError> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let (token, length) = match first {
            '\'' => quoted(rest, first).map(|(text, length)| (Token::Text(text), length)),
            '"' => quoted(rest, first).map(|(name, length)| (Token::Quoted(name), length)),
            '0'..='9' | '.' => number(rest),
            _ if is_in_word(first) => {
                let length =
                    rest.find(|character| !is_in_word(character) && character != '.').unwrap_or(rest.len());
                Ok((Token::Word(&rest[..length]), length))
            }
            _ => (SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)))
                .map(|symbol| (Token::Symbol(symbol), symbol.len()))
                .ok_or("unexpected character"),
        }
        .map_err(|reason| SelectorError { at, reason })?;
        tokens.push((at, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

/// What stands between two quotes, where a doubled quote means one, and the bytes that it took.
fn quoted(text: &str, quote: char) -> Result<(String, usize), &'static str> {
    let (mut inside, mut at) = (String::new(), 1);
    loop {
        let end = at + text[at..].find(quote).ok_or("the quote is never closed")?;
        inside.push_str(&text[at..end]);
        if !text[end + 1..].starts_with(quote) {
            return Ok((inside, end + 1));
        }
        inside.push(quote);
        at = end + 2;
    }
}

fn number(text: &str) -> Result<(Token<'static>, usize), &'static str> {
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let is_past_end = |&(at, character): &(usize, char)| match character {
        '+' | '-' => is_hexadecimal || !text[..at].ends_with(['e', 'E']),
        _ => !character.is_ascii_alphanumeric() && character != '.',
    };
    let length = text.char_indices().find(is_past_end).map_or(text.len(), |(at, _)| at);
    let digits = text[..length].trim_end_matches(['l', 'L']);
    let token = if is_hexadecimal {
        i64::from_str_radix(&digits[2..], 16).map(Token::Integer).ok()
    } else {
        digits.parse().map(Token::Integer).or_else(|_| digits.parse().map(Token::Float)).ok()
    };
    Ok((token.ok_or("bad number")?, length))
}
