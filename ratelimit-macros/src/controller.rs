//! Expands an attribute on a module or an impl block: one site, which each handler is told about.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Error, Expr, Ident, ImplItem, Item, ItemImpl, ItemMod, Result, Signature, Visibility, parse_quote,
    visit_mut::VisitMut,
};

use crate::{
    arguments::Argument,
    expression::{free_names, is_among},
    gather::{add_controller, is_named},
    options::{Given, Options},
    reader::Reader,
    site::{self, Marker, Place},
};

const ROUTE_MACROS: [&str; 12] =
    ["get", "post", "put", "patch", "delete", "head", "options", "connect", "trace", "query", "route", "routes"];

pub(crate) fn expand_module(mut module: ItemMod, rules: &[Options], span: Span) -> Result<TokenStream> {
    let mut cover = Cover::new(rules, module.to_token_stream());
    cover.module(&mut module, 0, span)?;
    let name = module.ident.clone();
    let site = cover.site(span, Marker::Type(quote!(#name::__rate_limit_controller)))?;
    // A type inside and an impl outside, so that the options resolve beside the module.
    if let Some((_, items)) = &mut module.content {
        items.push(parse_quote!(
            #[doc(hidden)]
            #[allow(non_camel_case_types)]
            pub(super) enum __rate_limit_controller {}
        ));
    }
    Ok(quote! {
        #module
        impl ::ratelimit_actix::__private::Controller for #name::__rate_limit_controller {
            fn site() -> &'static ::ratelimit_actix::__private::Site { #site &__RATE_LIMIT_SITE }
        }
    })
}

pub(crate) fn expand_impl(mut block: ItemImpl, rules: &[Options], span: Span) -> Result<TokenStream> {
    if let Some((name, _)) = &block.trait_ {
        return Err(Error::new_spanned(
            name,
            "`#[rate_limit]` cannot change a trait's methods; put it on an inherent `impl` block",
        ));
    }
    // A function's name is unique over all the type's impl blocks, and so is this one.
    let first = block
        .items
        .iter()
        .find_map(|item| if let ImplItem::Fn(function) = item { Some(&function.sig.ident) } else { None });
    let accessor = first.map_or_else(
        || format_ident!("__rate_limit"),
        |first| format_ident!("__rate_limit_{first}", span = Span::call_site()),
    );
    let mut cover = Cover::new(rules, block.to_token_stream());
    cover.block(&mut block, &quote!(Self::#accessor), &TokenStream::new())?;
    let site = cover.site(span, Marker::Enclosing)?;
    block.items.push(parse_quote! {
        fn #accessor() -> &'static ::ratelimit_actix::__private::Site { #site &__RATE_LIMIT_SITE }
    });
    Ok(block.into_token_stream())
}

/// Finds the handlers, and tells each about the controller.
struct Cover<'a> {
    rules: &'a [Options],
    /// Functions passed to `.to(..)` inside the item, which are handlers even if private.
    routed: Vec<Ident>,
    /// Each covered handler, and the names of its arguments.
    handlers: Vec<(Ident, Vec<Ident>)>,
}

impl<'a> Cover<'a> {
    fn new(rules: &'a [Options], item: TokenStream) -> Self {
        let mut routed = Vec::new();
        find_routed(item, &mut routed);
        Self { rules, routed, handlers: Vec::new() }
    }

    fn module(&mut self, module: &mut ItemMod, depth: usize, span: Span) -> Result<()> {
        let Some((_, items)) = &mut module.content else {
            return Err(Error::new(
                span,
                "`#[rate_limit]` cannot see into a module in another file; wrap its scope in `RateLimit::new([..])`",
            ));
        };
        let up = vec![quote!(super::); depth];
        let site = quote!(<self::#(#up)* __rate_limit_controller as ::ratelimit_actix::__private::Controller>::site);
        let scope = quote!(super::#(#up)*);
        for item in items {
            match item {
                Item::Fn(function) => {
                    self.function(&mut function.attrs, &function.vis, &function.sig, &site, &scope)?
                }
                Item::Impl(block) if block.trait_.is_none() => self.block(block, &site, &scope)?,
                Item::Mod(inner) if !is_test_only(&inner.attrs) => self.module(inner, depth + 1, inner.ident.span())?,
                _ => {}
            }
        }
        Ok(())
    }

    fn block(&mut self, block: &mut ItemImpl, site: &TokenStream, scope: &TokenStream) -> Result<()> {
        block.items.iter_mut().try_for_each(|item| match item {
            ImplItem::Fn(function) => self.function(&mut function.attrs, &function.vis, &function.sig, site, scope),
            _ => Ok(()),
        })
    }

    fn function(
        &mut self,
        attributes: &mut Vec<Attribute>,
        visibility: &Visibility,
        signature: &Signature,
        site: &TokenStream,
        scope: &TokenStream,
    ) -> Result<()> {
        let is_marked =
            attributes.iter().any(|it| is_named(it, &ROUTE_MACROS) || is_named(it, &["rate_limit", "__expand"]));
        let is_exposed = signature.asyncness.is_some() && !matches!(visibility, Visibility::Inherited);
        if !(is_marked || (signature.receiver().is_none() && (is_exposed || self.routed.contains(&signature.ident)))) {
            return Ok(());
        }
        if !attributes.iter().any(is_skip) {
            let arguments = Argument::all_of(signature)?;
            // Here a mistake in the key gives one error, and not one for each handler.
            Reader::new(&signature.ident, &arguments).add_layer(0, self.rules, scope)?;
            let names = arguments.into_iter().flat_map(|argument| argument.names).collect();
            self.handlers.push((signature.ident.clone(), names));
        }
        add_controller(attributes, site, scope, self.rules);
        Ok(())
    }

    fn site(&self, span: Span, marker: Marker) -> Result<TokenStream> {
        if self.handlers.is_empty() {
            return Err(Error::new(
                span,
                "there is no handler here to limit; a handler has a route macro, or is a non-private `async fn` without `self`",
            ));
        }
        let names: Vec<Ident> = self.handlers.iter().flat_map(|(_, names)| names.clone()).collect();
        for (_, given) in self.rules.iter().flat_map(Options::numbers) {
            if let Given::Expression(expression) = given {
                self.check_all_bind(expression, &names)?;
            }
        }
        site::define(self.rules, Place::Attribute(&names), marker)
    }

    /// An argument that an expression reads in one handler, it reads in all.
    fn check_all_bind(&self, expression: &Expr, arguments: &[Ident]) -> Result<()> {
        for name in free_names(expression).iter().filter(|name| is_among(name, arguments)) {
            if let Some((handler, _)) = self.handlers.iter().find(|(_, names)| !is_among(name, names)) {
                return Err(Error::new(
                    name.span(),
                    format!(
                        "`{handler}` has no argument `{name}`; add it, or mark `{handler}` with `#[rate_limit(skip)]`"
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// The item without the `skip`s in it, each of which would be an error with no controller left.
pub(crate) fn without_skips(item: TokenStream) -> TokenStream {
    struct RemoveSkips;
    impl VisitMut for RemoveSkips {
        fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
            attributes.retain(|attribute| !is_skip(attribute));
        }
    }
    match syn::parse2(item.clone()) {
        Ok(mut item @ (Item::Mod(_) | Item::Impl(_))) => {
            RemoveSkips.visit_item_mut(&mut item);
            item.into_token_stream()
        }
        _ => item,
    }
}

fn is_skip(attribute: &Attribute) -> bool {
    is_named(attribute, &["rate_limit"]) && attribute.parse_args::<Ident>().is_ok_and(|word| word == "skip")
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        is_named(attribute, &["cfg"]) && attribute.parse_args::<Ident>().is_ok_and(|word| word == "test")
    })
}

fn find_routed(tokens: TokenStream, routed: &mut Vec<Ident>) {
    let mut follows_to = false;
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            let path = follows_to.then(|| syn::parse2::<syn::ExprPath>(group.stream()).ok()).flatten();
            routed.extend(path.and_then(|path| Some(path.path.segments.last()?.ident.clone())));
            find_routed(group.stream(), routed);
        }
        follows_to = matches!(&token, TokenTree::Ident(name) if name == "to");
    }
}
