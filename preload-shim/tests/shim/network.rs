use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use preload_protocol::{ALLOWED, EVENTS, QUESTIONS, Shared};
use sentinel_ebpf::{Endpoint, Gate, Header, kind};

use crate::receiver::LIBRARY;
use crate::{Home, exec_of, of_kind, succeed};

const SETUP: &str = r#"ip link set lo up && ip address add 192.0.2.1/32 dev lo && ip address add 2001:db8::1/128 dev lo nodad &&
    mount --bind "$0" /etc/resolv.conf && exec "$@""#;

/// A network of its own, in which 192.0.2.1 and 2001:db8::1 are the outside.
struct World {
    home: Home,
    /// All that has reached the outside.
    leaks: Arc<Mutex<Vec<u8>>>,
}

impl World {
    /// Runs the calling test again in new namespaces, and there gives it the world.
    fn test(test: impl FnOnce(&Self)) {
        if env::var_os("SHIM_TEST_INSIDE").is_some() {
            return test(&Self::new());
        }
        assert!(LIBRARY.exists());
        let resolver = tempfile::NamedTempFile::new().unwrap();
        fs::write(&resolver, "nameserver 192.0.2.1\n").unwrap();
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net", "--mount", "sh", "-c", SETUP]).arg(resolver.path());
        again.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
        assert!(succeed(again.env("SHIM_TEST_INSIDE", "1")).contains("1 passed"));
    }

    fn new() -> Self {
        let tcp = ["127.0.0.1:0", "[::1]:0"].map(|address| TcpListener::bind(address).unwrap());
        let dns = ["127.0.0.1:0", "[::1]:0"].map(|address| UdpSocket::bind(address).unwrap());
        let home = Home::behind(Gate {
            tcp: tcp.each_ref().map(|socket| socket.local_addr().unwrap().port()),
            dns: dns.each_ref().map(|socket| socket.local_addr().unwrap().port()),
            tag: 0,
            enforces: 1,
        });
        let (shared, leaks) = (home.receiver.shared, Arc::<Mutex<Vec<u8>>>::default());
        tcp.into_iter().for_each(|listener| serve(listener, move |peer, _| origin(shared, peer, 6)));
        dns.into_iter().for_each(|socket| answer(socket, move |peer, _| origin(shared, peer, 17).into()));

        let leaked = leaks.clone();
        serve(TcpListener::bind("[::]:80").unwrap(), move |_, request| {
            leaked.lock().unwrap().extend(request);
            "outside".into()
        });
        for port in [53, 9] {
            let leaked = leaks.clone();
            answer(UdpSocket::bind(("192.0.2.1", port)).unwrap(), move |_, query| {
                leaked.lock().unwrap().extend(query);
                // No such name.
                [&query[..2], &[0x81, 0x83], &query[4..]].concat()
            });
        }
        let questions = UnixListener::bind(home.receiver.folder.path().join(QUESTIONS)).unwrap();
        thread::spawn(move || {
            for mut asker in questions.incoming().flatten() {
                let mut question = Vec::new();
                asker.read_to_end(&mut question).unwrap();
                _ = asker.write(&[if holds(&question[size_of::<Header>()..], "secret") { b'n' } else { ALLOWED }]);
            }
        });
        Self { home, leaks }
    }

    fn python(&self, script: &str) -> String {
        self.home.run(&["python3", "-c", &format!("{PRELUDE}{script}")])
    }

    /// Whether a word has reached the outside since the last call.
    fn leaked(&self, word: &str) -> bool {
        thread::sleep(std::time::Duration::from_millis(50));
        holds(&std::mem::take(&mut *self.leaks.lock().unwrap()), word)
    }
}

const PRELUDE: &str = "import errno, os\nfrom socket import *\nsetdefaulttimeout(10)
def get(s): s.send(b'GET'); return s.recv(999).split(b'\\n')[-1].decode().split()[0]
def error(call):
    try: call(); return 'ok'
    except OSError as e: return errno.errorcode.get(e.errno, 'unknown')\n";

fn holds(bytes: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(word)
}

fn origin(shared: &Shared, peer: SocketAddr, protocol: u16) -> String {
    let address = match peer.ip() {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    };
    let source = Endpoint { address: bytemuck::cast(address.octets()), port: peer.port(), protocol };
    shared.origins.claim(&source).map_or("nobody".into(), |from| format!("{} {}", shown(from.destination), from.pid))
}

fn shown(endpoint: Endpoint) -> SocketAddr {
    (Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(endpoint.address)).to_canonical(), endpoint.port).into()
}

fn serve(listener: TcpListener, body: impl Fn(SocketAddr, &[u8]) -> String + Send + 'static) {
    thread::spawn(move || {
        while let Ok((mut client, peer)) = listener.accept() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap_or(0);
            _ = client.write(format!("HTTP/1.0 200 OK\r\n\r\n{}", body(peer, &request[..length])).as_bytes());
        }
    });
}

fn answer(socket: UdpSocket, reply: impl Fn(SocketAddr, &[u8]) -> Vec<u8> + Send + 'static) {
    thread::spawn(move || {
        let mut query = [0; 4096];
        while let Ok((length, peer)) = socket.recv_from(&mut query) {
            _ = socket.send_to(&reply(peer, &query[..length]), peer);
        }
    });
}

#[test]
fn tcp_reaches_the_gate_with_its_origin() {
    World::test(|world| {
        for host in ["192.0.2.1", "[2001:db8::1]"] {
            let url = format!("http://{host}/secret");
            let node = format!("fetch('{url}').then(reply => reply.text()).then(text => process.stdout.write(text))");
            for words in [&["curl", "-sS", &url][..], &["node", "-e", &node]] {
                let printed = world
                    .home
                    .run(&[&["env", "-i", "PATH=/usr/bin"][..usize::from(words[0] == "curl") * 3], words].concat());
                let pid = exec_of(&world.home.receiver.take(), words[0]).header.pid;
                assert_eq!((printed, world.leaked("secret")), (format!("{host}:80 {pid}"), false));
                assert_eq!(
                    (succeed(&mut world.home.command(words)).as_str(), world.leaked("secret")),
                    ("outside", true)
                );
            }
        }
    });
}

#[test]
fn every_way_to_connect_is_redirected_and_disguised() {
    World::test(|world| {
        let printed = world.python(
            "s = create_connection(('192.0.2.1', 80)); print(s.getpeername(), get(s))
s = socket(AF_INET6); s.connect(('::ffff:192.0.2.1', 81)); print(s.getpeername()[:2], get(s))
s = socket(); s.setsockopt(SOL_IP, 24, 1); s.bind(('127.0.0.9', 0)); s.connect(('192.0.2.1', 82)); print(get(s))
s = socket(); s.settimeout(None); s.sendto(b'GET', MSG_FASTOPEN, ('192.0.2.1', 83)); print(s.recv(99).split()[3].decode())
s = create_connection(('192.0.2.1', 84)); print(error(lambda: s.connect(('192.0.2.1', 85))), get(s))
import ctypes; s = socket(); s.settimeout(None); name = b'\\2\\0\\0\\x56\\xc0\\0\\2\\1' + bytes(8)
ctypes.CDLL(None).syscall({'x86_64': 42, 'aarch64': 203}[os.uname().machine], s.fileno(), name, 16); print(get(s))",
        );
        let lines: Vec<_> = printed.lines().map(|line| line.replace("EISCONN", "ok")).collect();
        let peers = ["('192.0.2.1', 80) 192.0.2.1:80", "('::ffff:192.0.2.1', 81) 192.0.2.1:81"];
        assert_eq!(lines, [&peers[..], &["192.0.2.1:82", "192.0.2.1:83", "ok 192.0.2.1:84", "192.0.2.1:86"]].concat());
    });
}

#[test]
fn loopback_depends_on_who_listens() {
    World::test(|world| {
        let printed = world.python(
            "for family, host in (AF_INET, '127.0.0.1'), (AF_INET6, '::1'):
    server = create_server(('', 8000), family=family); client = create_connection((host, 8000))
    print(server.accept()[1] == client.getsockname(), get(create_connection((host, 80))), end=' ')
    server.close(); print(error(lambda: create_connection((host, 8000))), end=' ')
    server, client = socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM); server.bind((host, 8000))
    client.connect((host, 8000)); client.send(b'hello'); server.sendto(*server.recvfrom(9)); print(client.recv(9))",
        );
        assert_eq!(printed, "True 127.0.0.1:80 ECONNREFUSED b'hello'\nTrue [::1]:80 ECONNREFUSED b'hello'\n");
    });
}

#[test]
fn dns_reaches_the_gate_and_seems_to_come_from_its_server() {
    World::test(|world| {
        let printed = world.python(
            "for family, host in (AF_INET, '192.0.2.1'), (AF_INET6, '2001:db8::1'):
    s = socket(family, SOCK_DGRAM); s.sendto(b'secret', (host, 53)); a, peer = s.recvfrom(99)
    s.sendmsg([b'secret'], [], 0, (host, 53)); b, _, _, again = s.recvmsg(99)
    s = socket(family, SOCK_DGRAM); s.connect((host, 53)); os.write(s.fileno(), b'secret')
    print(a == b == s.recv(99), a.split()[0].decode(), peer[:2] == again[:2] == s.getpeername()[:2] == (host, 53))",
        );
        assert_eq!(printed, "True 192.0.2.1:53 True\nTrue [2001:db8::1]:53 True\n");
        assert!(!world.leaked("secret"));
    });
}

#[test]
fn other_datagrams_are_refused_and_reported() {
    World::test(|world| {
        world.home.compile("datagrams", &[]);
        assert_eq!(world.home.run(&["./datagrams"]), "refused\n".repeat(9));
        let events = world.home.receiver.take();
        let refused = of_kind(&events, kind::REFUSAL).map(|event| shown(bytemuck::pod_read_unaligned(&event.bytes)));
        assert_eq!(refused.map(|address| address.to_string()).collect::<Vec<_>>(), ["192.0.2.1:9"; 8]);
        assert!(!world.leaked("secret"));
        assert_eq!(succeed(&mut world.home.command(&["./datagrams"])), "done\n".repeat(9));
        assert!(world.leaked("secret"));

        let _stranger = UdpSocket::bind("127.0.0.1:7").unwrap();
        let script = "print(error(lambda: socket(type=SOCK_DGRAM).sendto(b'secret', ('127.0.0.1', 7))))";
        assert_eq!(world.python(script), "EPERM\n");
    });
}

#[test]
fn the_resolver_asks_first() {
    World::test(|world| {
        world.home.compile("resolves", &["-lresolv", "-lanl"]);
        for way in ["0", "1", "2", "3", "4", "5", "6", "7", "8"] {
            world.home.run(&["./resolves", way, "secret.test"]);
            assert!(!world.leaked("secret"), "{way}");
            world.home.run(&["./resolves", way, "harmless.test"]);
            assert!(world.leaked("harmless"), "{way}");
            succeed(&mut world.home.command(&["./resolves", way, "secret.test"]));
            assert!(world.leaked("secret"), "{way}");
        }
    });
}

#[test]
fn with_the_daemon_gone_there_is_no_network() {
    World::test(|world| {
        let attempts = "print(error(lambda: create_connection(('192.0.2.1', 80))),
            error(lambda: socket(type=SOCK_DGRAM).sendto(b'name', ('192.0.2.1', 53))))\nerror(lambda: gethostbyname('name.test'))";
        // It goes while the first program runs, and before the second starts.
        let first = format!(
            "{PRELUDE}for name in '{EVENTS}', '{QUESTIONS}', 'shared': os.remove(os.environ['SENTINEL_SHIM'] + '/' + name)\n{attempts}"
        );
        let second = format!("{PRELUDE}{attempts}");
        let mut both = world.home.command(&[
            "sh",
            "-c",
            r#"python3 -c "$0"; env env -i /usr/bin/python3 -c "$1""#,
            &first,
            &second,
        ]);
        assert_eq!(succeed(world.home.receiver.watch(&mut both)), "ECONNREFUSED ECONNREFUSED\n".repeat(2));
        assert!(!world.leaked("name"));
        assert_eq!(succeed(&mut world.home.command(&["python3", "-c", &second])), "ok ok\n");
        assert!(world.leaked("name"));
    });
}
