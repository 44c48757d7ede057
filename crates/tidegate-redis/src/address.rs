//! A store's URL. No error and no `Display` here repeats a part of it that could be a secret.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use redis::{
    Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, RedisResult,
    io::tcp::TcpSettings,
};

use crate::{error::Error, tls::Tls};

const STORE_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// Where a store is and how to log in to it.
#[derive(Clone)]
pub(crate) struct Address {
    /// The servers to try, or the sentinels to ask.
    pub hosts: Vec<ConnectionAddr>,
    pub login: RedisConnectionInfo,
    pub sentinel: Option<Sentinel>,
    tls: Option<Tls>,
    /// What stood before the @, if it had no colon.
    lone_word: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Sentinel {
    pub master: String,
    pub login: RedisConnectionInfo,
}

fn decode(text: &str) -> Result<Cow<'_, str>, Error> {
    percent_decode_str(text)
        .decode_utf8()
        .map_err(|_| Error::in_url("has %-escapes that are not UTF-8"))
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("redis", url.trim()));
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (tls, sentinel) = match scheme.as_str() {
            "redis" | "redis+cluster" => (false, false),
            "rediss" | "rediss+cluster" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            "unix" | "redis+unix" => return Self::unix(url.trim()),
            _ => {
                return Err(Error::in_url(
                    "must begin with redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://",
                ));
            }
        };
        if rest.to_ascii_lowercase().contains(",password=") {
            return Err(Error::in_url(
                "is a connection string: write it as in rediss://:PASSWORD@HOST:PORT",
            ));
        }
        // The last @, so that a password needs no escaping.
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if user_info.contains("sentinel_password=") {
            return Err(Error::in_url("has an @ among its options: write it as %40"));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        if hosts.is_empty() && !path.is_empty() {
            return Err(Error::in_url("has no host: write a socket as in unix:///run/redis.sock"));
        }
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        // As in redis-cli, a lone word is a password.
        let (user, password) = user_info.split_once(':').unwrap_or(("", user_info));
        let mut address = Self {
            hosts: Vec::new(),
            login: login(&decode(user)?, &decode(password)?),
            sentinel: None,
            lone_word: (!user_info.is_empty() && !user_info.contains(':'))
                .then_some(decode(user_info)?.into_owned()),
            tls: tls.then(Tls::default),
        };
        if sentinel {
            let example = "must name the master, as in redis+sentinel://host:26379/mymaster";
            let master = decode(path.next().ok_or_else(|| Error::in_url(example))?)?.into_owned();
            address.sentinel = Some(Sentinel { master, login: login("", "") });
        }
        match (path.next().map_or(Ok(0), str::parse::<u32>), path.next()) {
            (Ok(database), None) => address.login = address.login.set_db(database.into()),
            _ => return Err(Error::in_url("has a path that is not a database number")),
        }
        address.read_options(query)?;
        for host in hosts.split(',') {
            let port = if sentinel { SENTINEL_PORT } else { STORE_PORT };
            let (host, port) = host_and_port(host.trim(), port)?;
            address.hosts.push(address.node(host, port));
        }
        let unusable = |error| Error::in_url("asks for TLS that cannot be set up").because(error);
        address.client(address.hosts[0].clone(), &address.login).map_err(unusable)?;
        Ok(address)
    }

    /// With the password given apart, a lone word in the URL is the user's name.
    pub fn set_password(&mut self, password: &str) {
        let user = self.lone_word.take().filter(|word| word != password);
        let login = user.into_iter().fold(self.login.clone(), RedisConnectionInfo::set_username);
        self.login = login.set_password(password);
    }

    fn unix(url: &str) -> Result<Self, Error> {
        let info = url
            .into_connection_info()
            .map_err(|_| Error::in_url("is not like unix:///run/redis.sock"))?;
        let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        Ok(Self {
            hosts: vec![info.addr().clone()],
            login,
            sentinel: None,
            tls: None,
            lone_word: None,
        })
    }

    fn read_options(&mut self, query: &str) -> Result<(), Error> {
        let (mut ca, mut cert, mut key, mut user, mut password) = (None, None, None, None, None);
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let slot = match name {
                "ca" => &mut ca,
                "cert" => &mut cert,
                "key" => &mut key,
                "sentinel_username" => &mut user,
                "sentinel_password" => &mut password,
                _ => {
                    return Err(Error::in_url(
                        "has an option other than ca, cert, key, sentinel_username and sentinel_password",
                    ));
                }
            };
            *slot = Some(decode(value)?);
        }
        if user.is_some() || password.is_some() {
            let misplaced = || {
                Error::in_url("has a sentinel's login but does not begin with redis+sentinel://")
            };
            self.sentinel.as_mut().ok_or_else(misplaced)?.login =
                login(&user.unwrap_or_default(), &password.unwrap_or_default());
        }
        if ca.is_some() || cert.is_some() || key.is_some() {
            let misplaced =
                || Error::in_url("names certificates but does not begin with rediss://");
            let tls = self.tls.as_mut().ok_or_else(misplaced)?;
            *tls = Tls::read(ca.as_deref(), cert.as_deref(), key.as_deref())?;
        }
        Ok(())
    }

    /// A server that is reached in the same way as those in the URL.
    pub fn node(&self, host: String, port: u16) -> ConnectionAddr {
        match self.tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        }
    }

    pub fn client(&self, node: ConnectionAddr, login: &RedisConnectionInfo) -> RedisResult<Client> {
        let info = (node.into_connection_info()?.set_redis_settings(login.clone()))
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.tls {
            Some(tls) => tls.client(info),
            None => Client::open(info),
        }
    }
}

/// RESP3 lets one connection carry both commands and notifications.
fn login(user: &str, password: &str) -> RedisConnectionInfo {
    let mut login =
        RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    if !user.is_empty() {
        login = login.set_username(user);
    }
    if password.is_empty() { login } else { login.set_password(password) }
}

fn host_and_port(text: &str, default_port: u16) -> Result<(String, u16), Error> {
    // A host is logged, and one with an = is some option, perhaps a secret one.
    let url = redis::parse_redis_url(&format!("redis://{text}")).filter(|_| !text.contains('='));
    let url = url.ok_or_else(|| Error::in_url("has a host or port that is not valid"))?;
    let host = url
        .host_str()
        .filter(|host| !host.is_empty())
        .ok_or_else(|| Error::in_url("has no host"))?;
    Ok((host.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.hosts.iter().map(ToString::to_string).collect();
        f.write_str(&hosts.join(","))?;
        self.sentinel.iter().try_for_each(|sentinel| write!(f, "/{}", sentinel.master))
    }
}
