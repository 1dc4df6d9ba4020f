//! Parses and checks one rule's options, for `#[rate_limit]` and `rule!` alike.

use std::{str::FromStr, time::Duration};

use proc_macro2::{Span, TokenStream};
use ratelimit_core::grammar::{self, Algorithm, Combination, ConfigError, Count, OnError, Template};
use syn::{
    Error, Expr, Ident, Lit, LitStr, Result, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
};

use crate::expression::{self, literal};

const NAMES: [&str; 15] = [
    "max",
    "window",
    "key",
    "name",
    "algorithm",
    "burst",
    "cost",
    "when",
    "count",
    "clear_on_success",
    "block",
    "shadow",
    "headers",
    "on_error",
    "skip",
];

/// What other limiters call our options.
const SYNONYMS: [(&str, &[&str]); 6] = [
    ("max", &["limit", "rate", "requests", "max_requests", "points", "quota", "capacity", "per_second", "per_minute"]),
    ("window", &["ttl", "per", "period", "interval", "duration", "seconds", "window_ms", "windowMs", "window_secs"]),
    ("key", &["by", "key_func", "key_extractor", "keyGenerator", "tracker"]),
    ("block", &["block_duration", "blockDuration", "lockout", "ban"]),
    ("cost", &["weight"]),
    ("burst", &["burst_size"]),
];

const EXAMPLE: &str = "`max = 5, window = \"1m\"`";

/// An option's value: known now, or an expression for the compiler.
pub(crate) enum Given<T> {
    Literal(T),
    Expression(Box<Expr>),
}

pub(crate) struct Options {
    pub tokens: TokenStream,
    /// The whole attribute or macro call.
    pub span: Span,
    written: Vec<(Ident, Expr)>,
    pub name: Option<Given<String>>,
    pub key: Template,
    pub max: Given<u32>,
    pub window: Given<Duration>,
    pub algorithm: Algorithm,
    pub burst: Option<Given<u32>>,
    pub cost: Option<Given<u32>>,
    pub when: Option<Given<u32>>,
    pub count: Count,
    pub clear_on_success: bool,
    pub block: Option<Given<Duration>>,
    pub shadow: bool,
    pub headers: Option<bool>,
    pub on_error: Option<OnError>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream, span: Span) -> Result<Self> {
        let written = parse_pairs.parse2(tokens.clone())?;
        let find = |option: &str| written.iter().find(|(name, _)| name == option).map(|(_, value)| value);
        let require = |option: &str, example: &str| {
            find(option).ok_or_else(|| Error::new(span, format!("`{option}` is missing; add `{option} = {example}`")))
        };
        let options = Self {
            name: find("name").map(name).transpose()?,
            key: find("key").map(|value| word("key", "\"<ip>\"", value)).transpose()?.unwrap_or_default(),
            max: amount("max", 1, require("max", "5")?)?,
            window: time("window", require("window", "\"1m\"")?)?,
            algorithm: find("algorithm")
                .map(|value| word("algorithm", "\"bucket\"", value))
                .transpose()?
                .unwrap_or_default(),
            burst: find("burst").map(|value| amount("burst", 1, value)).transpose()?,
            cost: find("cost").map(|value| amount("cost", 0, value)).transpose()?,
            when: find("when").map(condition).transpose()?,
            count: find("count").map(|value| word("count", "\"failures\"", value)).transpose()?.unwrap_or_default(),
            clear_on_success: find("clear_on_success")
                .map(|value| flag("clear_on_success", value))
                .transpose()?
                .unwrap_or(false),
            block: find("block").map(|value| time("block", value)).transpose()?,
            shadow: find("shadow").map(|value| flag("shadow", value)).transpose()?.unwrap_or(false),
            headers: find("headers").map(|value| flag("headers", value)).transpose()?,
            on_error: find("on_error").map(|value| word("on_error", "\"closed\"", value)).transpose()?,
            tokens,
            span,
            written,
        };
        options.check_combination()?;
        Ok(options)
    }

    /// The value of an option as written.
    pub(crate) fn value(&self, option: &str) -> Option<&Expr> {
        self.written.iter().find(|(name, _)| name == option).map(|(_, value)| value)
    }

    /// An error at an option's value.
    pub(crate) fn error(&self, option: &str, message: impl std::fmt::Display) -> Error {
        match self.value(option) {
            Some(value) => Error::new_spanned(value, message),
            None => Error::new(self.span, message),
        }
    }

    fn check_combination(&self) -> Result<()> {
        let known = |amount: &Given<u32>| match amount {
            Given::Literal(amount) => Some(*amount),
            Given::Expression(_) => None,
        };
        let combination = Combination {
            key: &self.key,
            algorithm: self.algorithm,
            has_burst: self.burst.is_some(),
            count: self.count,
            clear_on_success: self.clear_on_success,
            cost_and_capacity: self.cost.as_ref().and_then(known).zip(known(self.burst.as_ref().unwrap_or(&self.max))),
        };
        combination.check().map_err(|clash| self.error(clash.option, clash.error))
    }

    /// Rules that share a name share counters, so they must count alike.
    pub(crate) fn check_names(rules: &[Self]) -> Result<()> {
        for (position, rule) in rules.iter().enumerate() {
            let clashes = |earlier: &Self| match (&earlier.name, &rule.name, &earlier.window, &rule.window) {
                (Some(Given::Literal(a)), Some(Given::Literal(b)), Given::Literal(x), Given::Literal(y)) => {
                    a == b && (x != y || earlier.algorithm != rule.algorithm)
                }
                _ => false,
            };
            if rules[..position].iter().any(clashes) {
                return Err(rule.error(
                    "name",
                    "another rule has this name with a different window or algorithm; give each its own name",
                ));
            }
        }
        Ok(())
    }
}

fn parse_pairs(input: ParseStream) -> Result<Vec<(Ident, Expr)>> {
    let mut pairs: Vec<(Ident, Expr)> = Vec::new();
    while !input.is_empty() {
        let Ok(name) = Ident::parse_any(input) else {
            return Err(input.error(format!("options are named; write {EXAMPLE}")));
        };
        check_name(&name, &pairs)?;
        if !input.peek(Token![=]) {
            return Err(Error::new(name.span(), format!("`{name}` needs `=` and a value, as in {EXAMPLE}")));
        }
        input.parse::<Token![=]>()?;
        if input.is_empty() || input.peek(Token![,]) {
            return Err(Error::new(
                name.span(),
                format!("`{name}` has no value; write one after the `=`, as in {EXAMPLE}"),
            ));
        }
        if name == "key" && input.peek(Token![<]) {
            return Err(input.error("`key` is a string; put the template in quotes, as in `key = \"<ip>\"`"));
        }
        pairs.push((name, input.parse()?));
        if !input.is_empty() && input.parse::<Token![,]>().is_err() {
            return Err(input.error("options are separated by commas; add `,` before this"));
        }
    }
    Ok(pairs)
}

fn check_name(name: &Ident, earlier: &[(Ident, Expr)]) -> Result<()> {
    let text = name.to_string();
    let synonym = SYNONYMS.iter().find(|(_, synonyms)| synonyms.contains(&text.as_str()));
    let message = match synonym {
        Some((ours, _)) => format!("unknown option `{name}`; did you mean `{ours}`?"),
        None if text == "skip" => {
            "`skip` stands alone on a handler; write `#[rate_limit(skip)]`, or for a condition, `when = ...`".to_owned()
        }
        None if !NAMES.contains(&text.as_str()) => format!("unknown option `{name}`; {}", grammar::hint(&text, &NAMES)),
        None if earlier.iter().any(|(earlier, _)| earlier == name) => {
            format!("`{name}` is given twice; remove one, or for a second limit, write a second rule")
        }
        None => return Ok(()),
    };
    Err(Error::new(name.span(), message))
}

fn at<T>(value: &Expr, result: std::result::Result<T, ConfigError>) -> Result<T> {
    result.map_err(|error| Error::new_spanned(value, error))
}

fn string(value: &Expr) -> Option<&LitStr> {
    match literal(value) {
        Some(Lit::Str(text)) => Some(text),
        _ => None,
    }
}

fn word<T: FromStr<Err = ConfigError>>(option: &str, example: &str, value: &Expr) -> Result<T> {
    let message =
        || format!("`{option}` is read at compile time; write a string literal, as in `{option} = {example}`");
    at(value, string(value).ok_or_else(|| Error::new_spanned(value, message()))?.value().parse())
}

fn name(value: &Expr) -> Result<Given<String>> {
    match literal(value) {
        Some(Lit::Str(text)) => {
            at(value, grammar::parse_name(&text.value()).map(|name| Given::Literal(name.to_owned())))
        }
        Some(_) => Err(Error::new_spanned(value, "`name` is a string; write `name = \"login\"`")),
        None => Ok(Given::Expression(value.clone().into())),
    }
}

fn flag(option: &str, value: &Expr) -> Result<bool> {
    match literal(value) {
        Some(Lit::Bool(flag)) => Ok(flag.value),
        _ => Err(Error::new_spanned(value, format!("`{option}` is read at compile time; write `true` or `false`"))),
    }
}

fn condition(value: &Expr) -> Result<Given<u32>> {
    match literal(value) {
        Some(Lit::Bool(flag)) => Ok(Given::Literal(flag.value.into())),
        Some(_) => Err(Error::new_spanned(
            value,
            "`when` is a Rust condition; write it without quotes, as in `when = !user.is_admin`",
        )),
        None => Ok(Given::Expression(value.clone().into())),
    }
}

fn amount(option: &str, least: u32, value: &Expr) -> Result<Given<u32>> {
    if let Some(number) = expression::integer(value) {
        return at(value, grammar::check_amount(option, number, least)).map(Given::Literal);
    }
    match literal(value) {
        Some(_) => Err(Error::new_spanned(
            value,
            format!("`{option}` is a whole number without quotes or a unit; write `{option} = 5`"),
        )),
        None => Ok(Given::Expression(value.clone().into())),
    }
}

fn time(option: &str, value: &Expr) -> Result<Given<Duration>> {
    match literal(value) {
        Some(Lit::Str(text)) => at(value, grammar::parse_window(option, &text.value())).map(Given::Literal),
        Some(Lit::Int(number)) => {
            let unit = if number.suffix().is_empty() { "s" } else { number.suffix() };
            let message =
                format!("`{option}` is a string with a unit; write `{option} = \"{}{unit}\"`", number.base10_digits());
            Err(Error::new_spanned(value, message))
        }
        Some(_) => {
            Err(Error::new_spanned(value, format!("`{option}` is a string with a unit; write `{option} = \"30s\"`")))
        }
        None => Ok(Given::Expression(value.clone().into())),
    }
}
