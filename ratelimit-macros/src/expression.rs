//! What can be told about a user's expression from its tokens alone.

use proc_macro2::{Group, Ident, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Lit, UnOp, ext::IdentExt};

/// Looks through the invisible group around what a `macro_rules` macro passes on.
pub(crate) fn ungroup(expression: &Expr) -> &Expr {
    match expression {
        Expr::Group(group) => ungroup(&group.expr),
        _ => expression,
    }
}

pub(crate) fn literal(expression: &Expr) -> Option<&Lit> {
    match ungroup(expression) {
        Expr::Lit(literal) => Some(&literal.lit),
        _ => None,
    }
}

/// An integer literal, perhaps negative, and without a unit for a suffix.
pub(crate) fn integer(expression: &Expr) -> Option<i128> {
    match (ungroup(expression), literal(expression)) {
        (Expr::Unary(unary), _) if matches!(unary.op, UnOp::Neg(_)) => integer(&unary.expr).map(|number| -number),
        (_, Some(Lit::Int(number))) if number.suffix().is_empty() || number.suffix().starts_with(['u', 'i']) => {
            Some(number.base10_parse().unwrap_or(i128::MAX))
        }
        _ => None,
    }
}

/// Whether it is made of literals and `UPPER_CASE` names, so that a `static` can hold it.
pub(crate) fn is_constant(expression: &Expr) -> bool {
    match ungroup(expression) {
        Expr::Lit(_) => true,
        Expr::Path(path) => {
            let is_upper_case = |name: &Ident| !name.to_string().contains(char::is_lowercase);
            path.path.segments.last().is_some_and(|last| is_upper_case(&last.ident))
                && path.path.segments[0].ident != "Self"
        }
        Expr::Binary(binary) => is_constant(&binary.left) && is_constant(&binary.right),
        Expr::Cast(cast) => is_constant(&cast.expr),
        Expr::Paren(inner) => is_constant(&inner.expr),
        _ => false,
    }
}

/// As [`is_constant`], and also `Duration::from_secs(CONSTANT)` and its kin.
pub(crate) fn is_constant_span(expression: &Expr) -> bool {
    match ungroup(expression) {
        Expr::Call(call) => {
            let is_duration =
                |path: &syn::ExprPath| path.path.segments.iter().any(|segment| segment.ident == "Duration");
            matches!(&*call.func, Expr::Path(path) if is_duration(path)) && call.args.iter().all(is_constant)
        }
        other => is_constant(other),
    }
}

/// Whether it reads one of these variables.
pub(crate) fn reads(expression: &Expr, variables: &[Ident]) -> bool {
    free_names(expression).iter().any(|name| is_among(name, variables))
}

pub(crate) fn is_among(name: &Ident, names: &[Ident]) -> bool {
    names.iter().any(|other| other.unraw() == name.unraw())
}

/// The names in it that could be variables: not fields, methods or parts of a longer path.
pub(crate) fn free_names(expression: &Expr) -> Vec<Ident> {
    let mut names = Vec::new();
    map_free_names(expression.to_token_stream(), &mut |name| {
        names.push(name.unraw());
        name
    });
    names
}

pub(crate) fn map_free_names(tokens: TokenStream, map: &mut dyn FnMut(Ident) -> Ident) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let punct = |index: Option<usize>, wanted: char| match tokens.get(index?)? {
        TokenTree::Punct(punct) if punct.as_char() == wanted => Some(punct.spacing()),
        _ => None,
    };
    let is_free = |index: usize| {
        let is_member = punct(index.checked_sub(1), '.').is_some() && punct(index.checked_sub(2), '.').is_none();
        let is_in_path =
            [index.checked_sub(2), Some(index + 1)].into_iter().any(|at| punct(at, ':') == Some(Spacing::Joint));
        !(is_member || is_in_path)
    };
    let mapped = tokens.iter().enumerate().map(|(index, token)| match token {
        TokenTree::Group(group) => {
            let mut mapped = Group::new(group.delimiter(), map_free_names(group.stream(), map));
            mapped.set_span(group.span());
            mapped.into()
        }
        TokenTree::Ident(name) if name == "Self" || is_free(index) => map(name.clone()).into(),
        other => other.clone(),
    });
    mapped.collect()
}
