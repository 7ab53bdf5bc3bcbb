//! A connection to the server, over TCP, TLS or a Unix socket.
//!
//! The `redis` crate parses the URL and speaks the protocol, but the socket is ours. Its own
//! connection gives up on a reply when a signal interrupts the read, and a read with a time limit is
//! never restarted by the system.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use redis::{Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Parser, RedisResult, Value};

use crate::spill::{Error, ErrorKind};

/// The longest wait for a TCP connection, and for each read or write on any.
const TIMEOUT: Duration = Duration::from_secs(2);

/// What a URL says.
pub(super) struct Server {
    info: ConnectionInfo,
    #[cfg(feature = "spill-redis-tls")]
    tls: Option<super::tls::Client>,
}

impl Server {
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        // The `redis` crate parses a TLS scheme only if it has a TLS library of its own.
        let secure = url.trim().split_once("://").filter(|(scheme, _)| {
            scheme.eq_ignore_ascii_case("rediss") || scheme.eq_ignore_ascii_case("valkeys")
        });
        let plain = secure.map(|(_, rest)| format!("redis://{rest}"));
        let info = plain.as_deref().unwrap_or(url).into_connection_info();
        let info = info.map_err(|error| {
            let message = format!("bad Redis URL ({error}); use the form redis://host:port");
            Error::new(ErrorKind::Invalid, message)
        })?;
        if secure.is_some() && !cfg!(feature = "spill-redis-tls") {
            let message = "a rediss:// URL needs TLS; turn on ringpool's feature `spill-redis-tls`";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self {
            #[cfg(feature = "spill-redis-tls")]
            tls: match info.addr() {
                ConnectionAddr::Tcp(host, _) if secure.is_some() => {
                    Some(super::tls::Client::new(host)?)
                }
                _ => None,
            },
            info,
        })
    }

    pub(super) fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    pub(super) fn connect(&self) -> RedisResult<Connection> {
        let mut connection = Connection {
            socket: self.open_socket()?,
            parser: Parser::new(),
        };
        let settings = self.info.redis_settings();
        if let Some(password) = settings.password() {
            connection.request(redis::cmd("AUTH").arg(settings.username()).arg(password))?;
        }
        if settings.db() != 0 {
            connection.request(redis::cmd("SELECT").arg(settings.db()))?;
        }
        Ok(connection)
    }

    fn open_socket(&self) -> io::Result<Box<dyn Socket>> {
        match self.address() {
            ConnectionAddr::Tcp(host, port) => {
                let socket = Uninterrupted(connect_tcp(host, *port)?);
                #[cfg(feature = "spill-redis-tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.wrap(socket)?));
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                let socket = std::os::unix::net::UnixStream::connect(path)?;
                socket.set_read_timeout(Some(TIMEOUT))?;
                socket.set_write_timeout(Some(TIMEOUT))?;
                Ok(Box::new(Uninterrupted(socket)))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut socket = Err(io::Error::other("the host name has no address"));
    for address in (host, port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

/// With the auto traits that `RedisStore` has.
trait Socket: Read + Write + Send + Sync {}

impl<S: Read + Write + Send + Sync> Socket for S {}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    parser: Parser,
}

impl Connection {
    pub(super) fn request(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.socket.write_all(&command.get_packed_command())?;
        self.socket.flush()?;
        self.parser.parse_value(&mut self.socket)?.extract_error()
    }
}

/// Repeats a call that a signal interrupted.
struct Uninterrupted<S>(S);

/// Each repeat starts the socket's time limit again, so steady signals need a limit of their own.
fn repeat(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    let mut since = None;
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
        if since.get_or_insert_with(Instant::now).elapsed() >= TIMEOUT {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}

impl<S: Read> Read for Uninterrupted<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        repeat(|| self.0.read(buffer))
    }
}

impl<S: Write> Write for Uninterrupted<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        repeat(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
