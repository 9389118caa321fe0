//! Restored values stay data in real shells.

use std::process::Command;

use serde_json::{Value, json};

use crate::provider::tool_gets;
use crate::vault::{Vault, awkward, parse};

/// Commands that print `<P>`, with `P` for the placeholder.
const COMMANDS: &[&str] = &[
    r"printf %s \<P\>",
    "printf %s '<P>'",
    r#"printf %s "<P>""#,
    r#"X=P; printf '<%s>' "$X""#,
    r#"printf %s "$(printf %s "<P>")""#,
    r#"printf %s "$( (printf %s '<'P); printf ')' >/dev/null)>""#,
    "# it's a comment\n: a#b \\' \"'\" ${HOME} $((1<<2)) `true` $# $$; printf %s '<P>' 2>&1",
    "cat <<EOF\n<P>\nEOF",
    "cat <<'EOF'\n<P>\nEOF",
    "cat <<\\EOF | cat\n<P>\nEOF",
    ": <<A; cat <<-\"B\"\nit's $(echo \")\")\nA\n\t<P>\n\tB",
    ": <<EOF\nit's\nEOF\nprintf %s \"<P>\"",
    "printf %s \"$(cat <<'EOF'\n<P>\nEOF\n)\"",
    r#"sh -c 'printf %s "<P>"'"#,
    r#"env A=1 /bin/bash -o pipefail -ec "printf %s '<P>'""#,
    r#"sh -c "sh -c 'printf %s \"<P>\"'""#,
    r#"sh -c 'printf %s "$1"' sh '<P>'"#,
    r#"if true; then eval 'printf %s "<P>"'; fi"#,
    "bash <<EOF\nprintf %s '<P>'\nEOF",
    "cat <<'EOF' | sh\nprintf %s \"<P>\"\nEOF",
    r#"ssh() { shift 3; sh -c "$*"; }; ssh -p 22 host 'printf %s "<P>"'"#,
    r#"case a in a) printf %s "<P>";; esac"#,
];
const BASH_COMMANDS: &[&str] = &[
    r": $'\''; printf %s $'<P>'",
    r#"cat <<< "<P>""#,
    r#"sh <<< 'printf %s "<P>"'"#,
    "((1<<2))\ncat <(printf %s '<P>')",
];

fn run(words: &[&str]) -> String {
    let output = Command::new(words[0]).args(&words[1..]).output().expect("sh and bash are installed");
    String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
}

fn restored(command: &str, value: &str) -> Option<String> {
    let mut vault = Vault::default();
    let command = command.replace('P', &vault.secret(value));
    tool_gets(&json!({"command": command}), &vault).0["command"].as_str().map(str::to_owned)
}

#[test]
fn a_value_stays_data_in_every_quoting() {
    let mut random = fastrand::Rng::with_seed(3);
    for (commands, shells) in [(COMMANDS, &["sh", "bash"][..]), (BASH_COMMANDS, &["bash"])] {
        for command in commands {
            let mut control_broke = false;
            for value in (0..25).map(|_| awkward(&mut random)).chain(["plain-1".into(), "1".into()]) {
                let Some(restored) = restored(command, &value) else {
                    assert!(command.contains("<<-") && value.contains("\n\t"), "{command} refused {value:?}");
                    continue;
                };
                for shell in shells {
                    assert_eq!(run(&[shell, "-c", &restored]), format!("<{value}>"), "{shell}: {restored}");
                }
                control_broke |= restored != command.replace('P', &value);
            }
            assert!(control_broke || command.contains("EOF") || command.contains("<<-"), "{command} needs no quoting");
        }
    }
    assert_eq!(run(&["sh", "-c", &COMMANDS[2].replace('P', "$(echo ran)")]), "<ran>", "unquoted, a value is run");
}

#[test]
fn a_backslash_before_the_placeholder_does_not_undo_the_quoting() {
    for (command, printed) in
        [(r#"printf %s "D\P""#, r"D\$(echo x)"), (r"printf %s \P", "$(echo x)"), ("cat <<E\n\\P\nE", r"\$(echo x)")]
    {
        assert_eq!(run(&["sh", "-c", &restored(command, "$(echo x)").unwrap()]), printed);
    }
}

#[test]
fn json_inside_a_command_stays_json() {
    let mut random = fastrand::Rng::with_seed(4);
    for command in [
        r#"printf %s '{"k": "P"}'"#,
        r#"printf %s "{\"a\":\"$(echo 1)\",\"k\":\"P\"}""#,
        "cat <<E\n{\n \"k\": \"P\"\n}\nE",
    ] {
        for value in (0..20).map(|_| awkward(&mut random)) {
            assert_eq!(parse(&run(&["sh", "-c", &restored(command, &value).unwrap()]))["k"], value);
        }
    }
}

#[test]
fn where_no_quoting_is_sure_only_a_plain_value_is_restored() {
    let deep = format!("echo {}P", "$(".repeat(100_000));
    for command in [
        "echo `echo P`",
        "echo ${X:-P}",
        "echo $((P))",
        "echo $P",
        "# P",
        "cat <<'E'\nP\nE",
        "echo $(case a in a) echo P;; esac)",
        &deep,
    ] {
        assert_eq!(restored(command, "a\nE\necho ran"), None, "{command}");
        assert_eq!(restored(command, "plain"), Some(command.replace('P', "plain")));
    }
}

#[test]
fn commands_are_found_in_wrappers_and_argument_lists() {
    let (mut vault, value) = (Vault::default(), "a'b\"$(echo ran) c");
    let placeholder = vault.secret(value);
    let script = format!("printf %s {placeholder}");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let get = |arguments: Value| tool_gets(&arguments, &vault).0;
    for restored in [
        text(&get(json!({"cmd": script}))["cmd"]),
        text(&get(json!({"id": "exec", "args": {"command": script}}))["args"]["command"]),
        text(&parse(&text(&get(json!({"arguments": json!({"script": script}).to_string()}))["arguments"]))["script"]),
        text(&get(json!({"command": ["bash", "-lc", script]}))["command"][2]),
        text(&get(json!({"command": "sh", "args": ["-c", script]}))["args"][1]),
        text(&get(json!({"commands": ["ls", script]}))["commands"][1]),
    ] {
        assert_eq!(run(&["sh", "-c", &restored]), value);
    }
    let data = |value: &str| json!({"command": ["printf", "%s", value], "env": {"K": value}, "content": json!({"command": value}).to_string()});
    assert_eq!(get(data(&placeholder)), data(value));
}
