//! The proxy that `HTTPS_PROXY` names, through which `https://` upstreams are reached.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::{Uri, uri::Scheme};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::UpstreamError;

/// The proxy for `origin`, by this process's environment.
pub(super) fn from_environment(origin: &Uri) -> Result<Option<Intercept>, UpstreamError> {
    let read = |names: [&str; 2]| {
        let mut values = names.into_iter().filter_map(|name| std::env::var(name).ok());
        values.find(|value| !value.trim().is_empty()).unwrap_or_default()
    };
    let (proxy, exceptions) =
        (read(["HTTPS_PROXY", "https_proxy"]), read(["NO_PROXY", "no_proxy"]));
    // The value may hold a password, so no message repeats it.
    choose(origin, proxy.trim(), &exceptions).map_err(|problem| {
        UpstreamError::new(
            "upstream",
            format!("HTTPS_PROXY {problem}, or name this host in NO_PROXY"),
        )
    })
}

fn choose(origin: &Uri, proxy: &str, exceptions: &str) -> Result<Option<Intercept>, &'static str> {
    let exceptions = hosts_at_port(exceptions, origin.port_u16().unwrap_or(443));
    let through =
        |proxy| Matcher::builder().https(proxy).no(&exceptions).build_lossy().intercept(origin);
    // A value that we cannot use is no fault if this upstream would not go through it.
    if proxy.is_empty() || is_this_machine(origin) || through("http://any").is_none() {
        return Ok(None);
    }
    let found = through(proxy).filter(|found| found.uri().host().is_some_and(|it| !it.is_empty()));
    match found {
        Some(found) if found.uri().scheme() == Some(&Scheme::HTTP) => Ok(Some(found)),
        Some(_) => Err("names a kind of proxy that is not supported: use one at http://HOST:PORT"),
        None => Err("is not a valid URL: write it as http://HOST:PORT"),
    }
}

/// To another machine, these names mean that machine.
fn is_this_machine(origin: &Uri) -> bool {
    let host = origin.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|ip: IpAddr| ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST)
}

/// The entries of `NO_PROXY` that hold for `port`, in curl's form, which the matcher reads. People
/// also write Go's `*.example.com` and `example.com:443`, and put spaces between entries.
fn hosts_at_port(exceptions: &str, port: u16) -> String {
    let hosts = exceptions.split([',', ';', ' ']).filter_map(|entry| {
        let entry = entry.strip_prefix("*.").unwrap_or(entry);
        let host = match entry.rsplit_once(':') {
            Some((host, stated)) if !host.contains(':') || host.ends_with(']') => {
                (stated.parse() == Ok(port)).then_some(host)?
            }
            _ => entry,
        };
        Some(host.trim_matches(['[', ']']))
    });
    hosts.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_are_read_as_people_write_them() {
        for (origin, exceptions, is_direct) in [
            ("https://api.example.com", "", false),
            ("https://api.example.com", "*", true),
            ("https://api.example.com", "other.test, example.com", true),
            ("https://api.example.com", "other.test *.EXAMPLE.com", true),
            ("https://api.example.com", ".example.com:443", true),
            ("https://api.example.com", "example.com:8443", false),
            ("https://api.example.com", "ample.com", false),
            ("https://10.1.2.3", "10.0.0.0/8", true),
            ("https://[fd00::1]:8443", "[fd00::1]:8443", true),
            ("https://[fd00::1]", "fd00::1", true),
            ("https://localhost:8443", "", true),
            ("http://api.example.com", "", true),
        ] {
            let proxy = choose(&origin.parse().unwrap(), "proxy.test:3128", exceptions).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{origin} with {exceptions:?}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_only_where_it_would_be() {
        let origin = Uri::from_static("https://api.example.com");
        for proxy in ["socks5://proxy.test", "https://proxy.test", "http://", "two words"] {
            assert!(choose(&origin, proxy, "").is_err(), "{proxy}");
            assert!(choose(&origin, proxy, "example.com").unwrap().is_none(), "{proxy}");
        }
    }
}
