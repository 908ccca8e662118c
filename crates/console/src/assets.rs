//! The files that pages load. They are in the binary, and the same for everyone.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

pub(crate) const FOLDER: &str = "/console/assets/";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("base.css", STYLE, include_str!("../assets/base.css")),
    ("pages.css", STYLE, include_str!("../assets/pages.css")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("actions.js", SCRIPT, include_str!("../assets/actions.js")),
    ("console.js", SCRIPT, include_str!("../assets/console.js")),
    ("editor.js", SCRIPT, include_str!("../assets/editor.js")),
    ("live.js", SCRIPT, include_str!("../assets/live.js")),
    ("login.js", SCRIPT, include_str!("../assets/login.js")),
];

pub(crate) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(name, kind, text)| {
        routes.route(&format!("{FOLDER}{name}"), get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
