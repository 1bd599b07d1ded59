//! The page of `v8tap view`. Each view is computed here, and the page only draws it.

mod code;
mod explorer;
mod flame;
mod tables;
mod timeline;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
pub use explorer::Source;
use explorer::{Explorer, Selection};
use tokio::signal::unix::{SignalKind, signal};

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: [(&str, &str); 10] = files![
    "index.html",
    "style.css",
    "api.js",
    "app.js",
    "code.js",
    "dom.js",
    "flame.js",
    "state.js",
    "tables.js",
    "timeline.js"
];
/// The page loads nothing from elsewhere, and tells no one its address, which holds the token.
const HEADERS: [(header::HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Serves `source` on loopback until Ctrl-C. `announce` gets the link, once it works.
pub fn serve(source: Source, port: u16, announce: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let mut token = [0; 16];
    getrandom::fill(&mut token).map_err(anyhow::Error::msg)?;
    let token = hex::encode(token);
    let routes = Router::new()
        .route(&format!("/{token}/"), get(|| file(Path("index.html".into()))))
        .route(&format!("/{token}/{{name}}"), get(file))
        .route(&format!("/{token}/api/{{view}}"), get(answer))
        .fallback(async || (StatusCode::FORBIDDEN, "Open the whole link that v8tap printed.\n"))
        .layer(middleware::from_fn(guard))
        .with_state(Arc::new(Mutex::new(Explorer::new(source))));
    crate::live::block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        announce(&format!("http://{}/{token}/", listener.local_addr()?))?;
        tokio::select! {
            served = axum::serve(listener, routes).into_future() => Ok(served?),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

/// Another site can make its own name lead to loopback, but its requests then carry that name. The
/// port is not checked, as a tunnel changes it.
async fn guard(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    if !host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())) {
        return (StatusCode::FORBIDDEN, "v8tap answers only as 127.0.0.1 or localhost.\n")
            .into_response();
    }
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn file(Path(name): Path<String>) -> Response {
    let Some((_, text)) = FILES.into_iter().find(|file| file.0 == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = name.rsplit('.').next().unwrap_or_default().replace("js", "javascript");
    ([(header::CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))], text).into_response()
}

async fn answer(
    State(explorer): State<Arc<Mutex<Explorer>>>,
    Path(view): Path<String>,
    Query(selection): Query<Selection>,
) -> Response {
    match explorer.lock().unwrap_or_else(PoisonError::into_inner).answer(&view, &selection) {
        Some(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
