//! The gate beside a direct connection, and beside nginx as a relay that reads nothing. All speak plain HTTP.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::project::Project;
use crate::{median, report, server};

const NGINX: &str = "127.0.0.1:8080";

pub(crate) fn conversation() -> Result<()> {
    for (name, size) in [("64 KB", 64_000), ("1 MB", 1_000_000)] {
        let [direct, nginx, gate] = compare("conversation", &size.to_string(), 5)?;
        let ratio = gate / nginx;
        println!(
            "  {name:>5} round trip: direct {direct:.3} ms, nginx {nginx:.3} ms, gate {gate:.3} ms, {ratio:.2}x nginx"
        );
    }
    Ok(())
}

pub(crate) fn stream() -> Result<()> {
    let [direct, nginx, gate] = compare("stream", "", 1)?;
    println!(
        "  event delay: direct {direct:.3} ms, nginx {nginx:.3} ms, gate {gate:.3} ms, {:.2}x nginx",
        gate / nginx
    );
    report("added to each event", gate - direct, "ms", 0.2);
    Ok(())
}

pub(crate) fn bulk() -> Result<()> {
    let (project, server) = (Project::new()?, server::start()?);
    let _nginx = Nginx::start(&project, server)?;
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

/// A task's median figure direct, through nginx and through the gate. The three take turns, to share the noise.
fn compare(task: &str, argument: &str, rounds: usize) -> Result<[f64; 3]> {
    let (project, server) = (Project::new()?, server::start()?);
    let _nginx = Nginx::start(&project, server)?;
    let (mut plain, mut guarded) = (project.agent(false)?, project.agent(true)?);
    let script = |address: &str| format!("./bench client {task} {address} {argument}");
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        samples[0].push(plain.figure(&script(&server.to_string()))?);
        samples[1].push(plain.figure(&script(NGINX))?);
        samples[2].push(guarded.figure(&script(&server.to_string()))?);
    }
    Ok(samples.map(median))
}

struct Nginx(Child);

impl Nginx {
    fn start(project: &Project, upstream: SocketAddr) -> Result<Self> {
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
        let nginx = Self(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(project.path("")).spawn()?);
        for _ in 0..500 {
            if TcpStream::connect(NGINX).is_ok() {
                return Ok(nginx);
            }
            thread::sleep(Duration::from_millis(10));
        }
        bail!("nginx did not start")
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
