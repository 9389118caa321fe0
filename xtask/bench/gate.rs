//! The gate beside a direct connection, and beside nginx and mitmproxy as relays that search nothing. All speak plain HTTP.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail};

use crate::project::Project;
use crate::{median, report, server};

const NGINX: &str = "127.0.0.1:8080";
const MITMPROXY: &str = "127.0.0.1:8081";

pub(crate) fn conversation() -> Result<()> {
    for (name, size) in [("64 KB", 64_000), ("1 MB", 1_000_000)] {
        compare(&format!("{name} round trip"), "conversation", &size.to_string(), 5)?;
    }
    Ok(())
}

pub(crate) fn stream() -> Result<()> {
    let [direct, .., gate] = compare("event delay", "stream", "", 1)?;
    report("added to each event", gate - direct, "ms", 0.2);
    Ok(())
}

pub(crate) fn bulk() -> Result<()> {
    let (project, server) = (Project::new()?, server::start()?);
    let _nginx = Relay::nginx(&project, server)?;
    for task in ["download", "upload"] {
        let nginx = 1e6 / project.agent(false)?.figure(&format!("./bench client {task} {NGINX}"))?;
        let mut agent = project.agent(true)?;
        let before = agent.daemon_megabytes("VmRSS")?;
        let gate = 1e6 / agent.figure(&format!("./bench client {task} {server}"))?;
        println!("  1 GB {task}: nginx {nginx:.0} MB/s, gate {gate:.0} MB/s, {:.2}x nginx", gate / nginx);
        report(&format!("extra memory at the {task}'s peak"), agent.daemon_megabytes("VmHWM")? - before, "MB", 50.0);
    }
    Ok(())
}

/// Prints a task's median figure direct, through each peer and through the gate. They take turns, to share the noise.
fn compare(title: &str, task: &str, argument: &str, rounds: usize) -> Result<[f64; 4]> {
    let (project, server) = (Project::new()?, server::start()?);
    let _peers = [Relay::nginx(&project, server)?, Relay::mitmproxy(&project, server)?];
    let (mut plain, mut guarded) = (project.agent(false)?, project.agent(true)?);
    let script = |address: &str| format!("./bench client {task} {address} {argument}");
    let mut samples = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        for (samples, address) in samples.iter_mut().zip([&server.to_string(), NGINX, MITMPROXY]) {
            samples.push(plain.figure(&script(address))?);
        }
        samples[3].push(guarded.figure(&script(&server.to_string()))?);
    }
    let figures @ [direct, nginx, mitmproxy, gate] = samples.map(median);
    println!("  {title}: direct {direct:.3} ms, nginx {nginx:.3} ms, mitmproxy {mitmproxy:.3} ms, gate {gate:.3} ms");
    println!("      {:.2}x nginx, {:.2}x mitmproxy", gate / nginx, gate / mitmproxy);
    Ok(figures)
}

struct Relay(Child);

impl Relay {
    fn nginx(project: &Project, upstream: SocketAddr) -> Result<Self> {
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 access_log off; client_max_body_size 0; client_body_buffer_size 256k;
                 upstream model {{ server {upstream}; keepalive 4; }}
                 server {{
                     listen {NGINX};
                     location / {{
                         proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection '';
                         proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;
                     }}
                 }}
             }}"
        );
        fs::write(project.path("nginx.conf"), settings)?;
        let mut command = Command::new("/usr/sbin/nginx");
        Self::start(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(project.path("")), NGINX)
    }

    /// It holds each request whole, as a guard built on it must, and streams the replies.
    fn mitmproxy(project: &Project, upstream: SocketAddr) -> Result<Self> {
        let addon = project.path("stream.py");
        fs::write(&addon, "def responseheaders(flow): flow.response.stream = True\n")?;
        let mut command = Command::new(env::var("MITMDUMP")?);
        command.args(["--quiet", "--mode", &format!("reverse:http://{upstream}@{MITMPROXY}"), "--scripts"]).arg(addon);
        Self::start(command.arg(format!("--set=confdir={}", project.path("mitmproxy").display())), MITMPROXY)
    }

    fn start(command: &mut Command, address: &str) -> Result<Self> {
        let relay = Self(command.spawn()?);
        for _ in 0..1500 {
            if TcpStream::connect(address).is_ok() {
                return Ok(relay);
            }
            thread::sleep(Duration::from_millis(10));
        }
        bail!("{command:?} did not start")
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
