//! HTTP on loopback: who may ask, and the page's files.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use ichno_stream::{Notes, Reader};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::Error;
use crate::options::Options;
use crate::screen::Screen;

macro_rules! embed {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../page/", $name)))),*] };
}

/// What the first picture needs.
const FIRST_FILES: &[(&str, &str)] = &embed!(
    "api.js" "arrows.js" "canvas.js" "caret.js" "dom.js" "format.js" "gestures.js" "growth.js"
    "header.js" "icon.svg" "index.html" "labels.js" "layout.js" "loss.js" "main.js" "marks.js"
    "overview.js" "panels.css" "plot.js" "ruler.js" "scene.js" "selection.js" "shares.js"
    "slices.js" "state.js" "style.css" "timeline.js"
);
const LATER_FILES: &[(&str, &str)] = &embed!(
    "detail.js" "fields.js" "flame.js" "grid.js" "heat.js" "latency.js" "listing.js" "pairs.js"
    "panels.js" "ros2.js" "sched.js" "search.js" "stacks.js" "summary.js" "table.js" "why.js"
);

const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; \
    form-action 'none'; require-trusted-types-for 'script'";

pub struct Server {
    listener: TcpListener,
    origin: String,
    site: Arc<Site>,
}

struct Site {
    viewer: Screen,
    token: String,
    ticket: String,
    is_ticket_used: AtomicBool,
}

fn secret() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::NoRandomness)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Takes the same time wherever they differ.
fn is_secret(given: &str, secret: &str) -> bool {
    given.len() == secret.len()
        && given.bytes().zip(secret.bytes()).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
}

impl Server {
    /// Listens, and begins to read the trace.
    pub fn new(reader: &Reader, options: Options, notes: Notes<'_>) -> Result<Self, Error> {
        let port = options.port;
        let refused = |cause| Error::Listen { port, cause: Arc::new(cause) };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(refused)?;
        let origin = format!("http://{}", listener.local_addr().map_err(refused)?);
        let viewer = Screen::new(reader, options, notes)?;
        let site =
            Site { viewer, token: secret()?, ticket: secret()?, is_ticket_used: false.into() };
        Ok(Self { listener, origin, site: site.into() })
    }

    /// For showing more of a growing trace.
    pub fn screen(&self) -> Screen {
        self.site.viewer.clone()
    }

    pub fn url(&self) -> String {
        format!("{}/{}/", self.origin, self.site.token)
    }

    /// A URL that leads to the page once. Other users can read a browser's command line.
    pub fn ticket(&self) -> String {
        format!("{}/{}/", self.origin, self.site.ticket)
    }

    /// Until a signal asks for the end.
    pub fn run(self) -> Result<(), Error> {
        let failed = |cause| Error::Serve(Arc::new(cause));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(failed)?;
        let served = runtime.block_on(async {
            self.listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            let router = Router::new().fallback(respond).with_state(self.site);
            tokio::spawn(axum::serve(listener, router).into_future());
            let mut signals = [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                signal(SignalKind::hangup())?,
            ];
            let ended = std::future::poll_fn(|context| {
                let any = signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
                if any { Poll::Ready(Ok(())) } else { Poll::Pending }
            });
            ended.await
        });
        runtime.shutdown_background();
        served.map_err(failed)
    }
}

fn reply(status: StatusCode, kind: &str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, &*format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body).into_response()
}

/// The browser would otherwise learn of each module only from the one that imports it.
fn with_modules(page: &str) -> String {
    let modules = FIRST_FILES.iter().map(|file| file.0).filter(|name| name.ends_with(".js"));
    let links = modules.map(|name| format!("<link rel=\"modulepreload\" href=\"{name}\">\n"));
    page.replace("</head>", &(String::from_iter(links) + "</head>"))
}

async fn respond(State(site): State<Arc<Site>>, request: Request) -> Response {
    let refuse = |status, reason: &str| reply(status, "text/plain", reason.to_owned());
    // Any port, for the sake of `ssh -L`.
    let host = request.headers().get(header::HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())) {
        return refuse(
            StatusCode::FORBIDDEN,
            "This server answers only as 127.0.0.1 or localhost.",
        );
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "This server answers only GET.");
    }
    let path = request.uri().path().trim_start_matches('/');
    let (token, name) = path.split_once('/').unwrap_or((path, ""));
    let is_ticket = is_secret(token, &site.ticket) && !site.is_ticket_used.swap(true, SeqCst);
    if is_ticket || is_secret(path, &site.token) {
        return Redirect::temporary(&format!("/{}/", site.token)).into_response();
    } else if !is_secret(token, &site.token) {
        return refuse(StatusCode::FORBIDDEN, "Open the whole URL that `ichno view` printed.");
    }

    let name = if name.is_empty() { "index.html" } else { name };
    if let Some(&(_, text)) = FIRST_FILES.iter().chain(LATER_FILES).find(|file| file.0 == name) {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html",
            Some("css") => "text/css",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript",
        };
        return match name {
            "index.html" => reply(StatusCode::OK, kind, with_modules(text)),
            _ => reply(StatusCode::OK, kind, text),
        };
    }
    let (name, question) = match Query::try_from_uri(request.uri()) {
        Ok(Query(question)) => (name.to_owned(), question),
        Err(error) => return refuse(StatusCode::BAD_REQUEST, &error.body_text()),
    };
    match tokio::task::spawn_blocking(move || site.viewer.answer(&name, &question)).await {
        Ok(Ok(Some(json))) => reply(StatusCode::OK, "application/json", json),
        Ok(Ok(None)) => refuse(StatusCode::NOT_FOUND, "There is no such page."),
        Ok(Err(error)) => refuse(StatusCode::BAD_REQUEST, &error.to_string()),
        Err(panic) => refuse(StatusCode::INTERNAL_SERVER_ERROR, &panic.to_string()),
    }
}
