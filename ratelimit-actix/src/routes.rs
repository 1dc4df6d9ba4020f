//! The route pattern of a request that the router has not seen yet.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use actix_web::HttpRequest;

const MAX_PATHS: usize = 2048;
const MAX_PATH_BYTES: usize = 256;

/// One guard's recent paths, on one worker. Finding a pattern walks every route, as routing does.
#[derive(Debug, Default)]
pub(crate) struct Routes(RefCell<HashMap<Box<str>, Option<Rc<str>>>>);

impl Routes {
    pub(crate) fn pattern(&self, request: &HttpRequest) -> Option<Rc<str>> {
        // `HttpRequest::match_pattern` would read the raw path, and `/l%6Fgin` would match nothing.
        let path = request.match_info().as_str();
        let mut recent = self.0.borrow_mut();
        if let Some(pattern) = recent.get(path) {
            return pattern.clone();
        }
        let pattern = request.resource_map().match_pattern(path).map(Rc::from);
        if recent.len() == MAX_PATHS {
            recent.clear();
        }
        if path.len() <= MAX_PATH_BYTES {
            recent.insert(path.into(), pattern.clone());
        }
        pattern
    }
}
