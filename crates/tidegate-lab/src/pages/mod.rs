//! The lab's page and the dashboard, embedded in the binary.

use http::{HeaderValue, StatusCode, header};

use crate::server::{Response, respond};

/// A page loads nothing but its own files, and runs no script that is written into it.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'self'; object-src 'none'";

/// Files by the path that they are served at.
type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($($path:literal),+) => { &[$((concat!("/", $path), include_str!($path))),+] };
}

const SHARED: Files = files![
    "shared/base.css",
    "shared/chart.css",
    "shared/chart.js",
    "shared/dom.js",
    "shared/format.js",
    "shared/icon.svg"
];

/// A page and the files that it loads.
pub struct Page {
    index: &'static str,
    files: Files,
}

/// The page of `tidegate lab`.
pub const LAB: Page = Page {
    index: include_str!("lab/index.html"),
    files: files![
        "lab/charts.js",
        "lab/form.js",
        "lab/lab.css",
        "lab/main.js",
        "lab/presets.json",
        "lab/results.css",
        "lab/results.js",
        "lab/timeline.js"
    ],
};

/// The page of the admin listener.
pub const DASHBOARD: Page = Page {
    index: include_str!("dashboard/index.html"),
    files: files![
        "dashboard/dashboard.css",
        "dashboard/gate.js",
        "dashboard/history.js",
        "dashboard/main.js"
    ],
};

impl Page {
    /// The page at `/`, or one of its files.
    pub fn get(&self, path: &str) -> Option<Response> {
        let index = [("/", self.index)];
        let (_, body) = index.iter().chain(self.files).chain(SHARED).find(|file| file.0 == path)?;
        let content_type = match path.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("json") => "application/json",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let mut response = respond(StatusCode::OK, content_type, *body);
        let policy = HeaderValue::from_static(POLICY);
        response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
        Some(response)
    }
}
