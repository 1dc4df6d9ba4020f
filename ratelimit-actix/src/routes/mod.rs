//! The route pattern of a request that the router has not seen yet.
//!
//! actix would try every route in turn, a second time. A tree of the routes' segments finds the few that can match.

mod listing;

use std::{borrow::Cow, cell::OnceCell};

use actix_web::{
    HttpRequest,
    dev::{ResourceDef, ResourceMap},
};
use foldhash::HashMap;
use smallvec::SmallVec;

/// What one guard on one worker knows of the app's routes. It is `None` if they cannot be listed.
#[derive(Debug, Default)]
pub(crate) struct Routes(OnceCell<Option<Node>>);

#[derive(Debug, Default)]
struct Node {
    literals: HashMap<String, Node>,
    /// For a segment that is one `{name}`.
    parameter: Option<Box<Node>>,
    /// Those that have no further plain segment.
    routes: Vec<Route>,
}

#[derive(Debug)]
struct Route {
    order: usize,
    name: String,
    parameters: usize,
    is_catch_all: bool,
    rest: Rest,
}

/// What a route asks of a path, beyond the segments that lead to its node.
#[derive(Debug)]
enum Rest {
    Nothing,
    Matching(Box<ResourceDef>),
    /// actix accepts the pattern in parts, but would panic on it as a whole.
    Unknown,
}

impl Routes {
    pub(crate) fn pattern(&self, request: &HttpRequest) -> Option<Cow<'_, str>> {
        // `HttpRequest::match_pattern` would read the raw path, and `/l%6Fgin` would match nothing.
        let (map, path, mut found) = (request.resource_map(), request.match_info().as_str(), SmallVec::new());
        let Some(root) = self.0.get_or_init(|| Node::of(map)) else { return map.match_pattern(path).map(Cow::Owned) };
        root.collect(path, Some(path), &mut found);
        let first = found.iter().min_by_key(|route| route.order)?;
        if matches!(first.rest, Rest::Unknown) {
            return map.match_pattern(path).map(Cow::Owned);
        }
        // The first pattern that matches may be for another method: for `POST /widgets/action`, it
        // may be `GET /widgets/{id}`. A pattern with fewer parameters is a route of its own.
        let is_closer =
            |it: &&&Route| it.parameters < first.parameters && !it.is_catch_all && !matches!(it.rest, Rest::Unknown);
        let closest = found.iter().filter(is_closer).min_by_key(|route| (route.parameters, route.order));
        Some(Cow::Borrowed(&closest.unwrap_or(first).name))
    }
}

impl Node {
    fn of(map: &ResourceMap) -> Option<Self> {
        let (mut root, routes) = (Self::default(), listing::list(map));
        for (order, route) in routes.iter().enumerate() {
            route.patterns.iter().for_each(|pattern| root.insert(order, route, pattern));
        }
        (!routes.is_empty()).then_some(root)
    }

    fn insert(&mut self, order: usize, route: &listing::Listed, pattern: &str) {
        let (mut node, mut is_plain) = (self, !route.is_prefix);
        for segment in pattern.split('/') {
            let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            node = match name {
                Some(name) if !name.contains([':', '{', '}']) => node.parameter.get_or_insert_default(),
                None if !segment.contains(['{', '*']) => node.literals.entry(segment.to_owned()).or_default(),
                _ => {
                    is_plain = false;
                    break;
                }
            };
        }
        let rest = if is_plain { Rest::Nothing } else { compile(pattern, route.is_prefix) };
        let is_catch_all = route.is_prefix || ["}*", ".*", ".+"].iter().any(|wildcard| pattern.contains(wildcard));
        node.routes.push(Route {
            order,
            name: route.name.clone(),
            parameters: parameters(&route.name),
            is_catch_all,
            rest,
        });
    }

    /// Adds the routes from here on that may match `path`, of which the segments `unread` are left.
    fn collect<'a>(&'a self, path: &str, unread: Option<&str>, found: &mut SmallVec<[&'a Route; 4]>) {
        found.extend(self.routes.iter().filter(|route| match &route.rest {
            Rest::Nothing => unread.is_none(),
            Rest::Matching(pattern) => pattern.is_match(path),
            Rest::Unknown => true,
        }));
        let Some(unread) = unread else { return };
        let (segment, unread) = match unread.bytes().position(|byte| byte == b'/') {
            Some(slash) => (&unread[..slash], Some(&unread[slash + 1..])),
            None => (unread, None),
        };
        let next =
            self.literals.get(segment).into_iter().chain(self.parameter.as_deref().filter(|_| !segment.is_empty()));
        next.for_each(|node| node.collect(path, unread, found));
    }
}

/// Counts `{name}` and `{name:regex}`, but not a regular expression's `{2}`.
fn parameters(pattern: &str) -> usize {
    pattern.split('{').skip(1).filter(|rest| rest.starts_with(|c: char| c.is_alphabetic() || c == '_')).count()
}

fn compile(pattern: &str, is_prefix: bool) -> Rest {
    let mut names: Vec<_> = pattern.split('{').skip(1).filter_map(|rest| rest.split([':', '}']).next()).collect();
    names.sort_unstable();
    let has_inner_tail = pattern.find("}*").is_some_and(|tail| is_prefix || tail + 2 < pattern.len());
    if names.len() > 16 || names.windows(2).any(|pair| pair[0] == pair[1]) || has_inner_tail {
        return Rest::Unknown;
    }
    Rest::Matching(Box::new(if is_prefix { ResourceDef::prefix(pattern) } else { ResourceDef::new(pattern) }))
}

#[cfg(test)]
mod tests {
    use actix_web::{
        App, HttpResponse,
        dev::{AppService, HttpServiceFactory, Service as _, ServiceRequest, fn_service},
        test, web,
    };

    use super::*;

    /// It registers a prefix, as a folder of files does.
    struct Files(&'static str);

    impl HttpServiceFactory for Files {
        fn register(self, config: &mut AppService) {
            let serve = fn_service(async |request: ServiceRequest| Ok(request.into_response(HttpResponse::Ok())));
            config.register_service(ResourceDef::root_prefix(self.0), None, serve, None);
        }
    }

    #[actix_web::test]
    async fn the_tree_finds_the_pattern_that_actix_does() {
        let resource = |pattern| web::resource(pattern).to(HttpResponse::Ok);
        let app = App::new()
            .service(
                ["/", "/a", "/a/", "/a/b/{x}", "/a/{x}", r"/n/{x:\d{2}}", "/n/{x}.json", "/t/{x}*"]
                    .map(resource)
                    .into_iter()
                    .collect::<Vec<_>>(),
            )
            .service(web::resource(["/one", "/two/{x}"]).name("named").to(HttpResponse::Ok))
            .service(web::scope("/s/{x}").service(resource("")).service(resource("/b/{x}")).service(resource("a")))
            .service(web::scope("/deep").service(web::scope("/b").service(resource("/{rest:.*}"))))
            .service((resource("/é/{x}"), resource("/files/{x}"), Files("/files")))
            .wrap_fn({
                let routes = std::rc::Rc::new(Routes::default());
                move |request, service| {
                    let expected = request.resource_map().match_pattern(request.match_info().as_str());
                    assert_eq!(routes.pattern(request.request()).as_deref(), expected.as_deref(), "{}", request.path());
                    assert!(routes.0.get().unwrap().is_some(), "the routes cannot be listed");
                    service.call(request)
                }
            });
        let (app, mut matched) = (test::init_service(app).await, 0);
        let words = ["", "a", "b", "n", "t", "s", "12", "1.json", "one", "two", "deep", "files", "%C3%A9"];
        let longer =
            |paths: &Vec<String>| Some(paths.iter().flat_map(|path| words.map(|it| format!("{path}/{it}"))).collect());
        for path in std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(4).flatten() {
            matched +=
                u32::from(app.call(test::TestRequest::with_uri(&path).to_request()).await.unwrap().status() == 200);
        }
        assert!(matched > 500, "{matched}");
    }
}
