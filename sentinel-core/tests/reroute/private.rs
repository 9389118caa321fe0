//! Which conversations stay local, and what the cloud sees after a release.

use sentinel_core::dialect::Dialect;
use sentinel_core::reroute::{Change, PrivateConversations, Route, STUB, conversation_id, stub};
use serde_json::{Value, json};

use crate::client::{Client, DIALECTS, KEY, SECRET, call, parse, runs, says};

/// Restarts before every request: it keeps nothing but the stored changes.
#[derive(Default)]
struct Gate(Vec<String>);

impl Gate {
    fn state(&self) -> PrivateConversations {
        let mut state = PrivateConversations::new(KEY);
        self.0.iter().for_each(|line| state.apply(&serde_json::from_str(line).expect("a stored change")));
        state
    }

    fn store(&mut self, change: Option<Change>) {
        self.0.extend(change.map(|change| json!(change).to_string()));
    }

    fn route(&self, client: &Client) -> Route {
        self.state().route(&client.conversation(), &client.spans())
    }

    fn is_local(&self, client: &Client) -> bool {
        matches!(self.route(client), Route::Local(_))
    }

    fn answer_locally(&mut self, client: &mut Client, message: &Value) {
        assert!(self.is_local(client), "{:?}", client.dialect);
        let (mut state, conversation) = (self.state(), client.conversation());
        let (call, change) = state.record_request(&conversation, &client.spans());
        self.store(change);
        self.store(state.record_reply(&call, &conversation, &client.hear(message)));
    }

    fn release(&mut self, client: &Client) {
        let Route::Local(id) = self.route(client) else { panic!("not local") };
        self.store(self.state().release(id));
    }

    fn cloud_view(&self, client: &Client) -> String {
        let Route::Released(turns) = self.route(client) else { panic!("not released: {:?}", client.dialect) };
        let body = stub(&call(client.dialect, false), client.body().as_bytes(), &turns).expect("a valid request");
        String::from_utf8(body).expect("UTF-8")
    }
}

/// A conversation whose turn 2 holds the secret, and whose last reply is "done".
fn private(dialect: Dialect) -> (Gate, Client) {
    let (mut gate, mut client) = (Gate::default(), Client::new(dialect, "Tidy up."));
    client.hear(&runs("cat key"));
    assert_eq!(gate.route(&client), Route::Cloud);
    gate.answer_locally(client.result(SECRET), &runs("ls hidden"));
    gate.answer_locally(client.result("hidden files"), &says("done"));
    (gate, client)
}

fn replace(client: &mut Client, from: &str, to: &str) {
    client.history = serde_json::from_str(&json!(client.history).to_string().replace(from, to)).expect("JSON");
}

#[test]
fn it_stays_local_when_results_are_pruned_and_the_system_prompt_changes() {
    for dialect in DIALECTS {
        let (gate, mut client) = private(dialect);
        client.user("carry on").system = "Another day.".into();
        replace(&mut client, SECRET, "[cleared]");
        let id = conversation_id(&call(dialect, false), client.body().as_bytes(), &KEY);
        assert_eq!(gate.route(&client), Route::Local(id));
        assert_eq!(gate.state().local(), [id]);
        assert_eq!(Gate::default().route(&client), Route::Cloud, "the control has no record");
        assert!(!gate.0.concat().contains(SECRET));
    }
}

#[test]
fn it_stays_local_when_the_client_drops_turns() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = (Gate::default(), Client::new(dialect, SECRET));
        gate.answer_locally(&mut client, &says("ok"));
        let mut without_secret = client.clone();
        without_secret.user("and?").history.remove(0);
        assert!(gate.is_local(&without_secret), "{dialect:?}");

        gate.answer_locally(client.user("Is that one still in use anywhere?"), &says("It is."));
        gate.answer_locally(client.user("Then replace it on the build host."), &says("Replaced."));
        client.user("thanks").history.drain(..2);
        assert_eq!(gate.route(&client), Route::Local(gate.state().local()[0]), "{dialect:?}");

        let (mut gate, mut client) = (Gate::default(), Client::new(dialect, "What is my PIN?"));
        client.hear(&runs("cat pin"));
        gate.answer_locally(client.result(SECRET), &says("4711"));
        client.user("thanks").history.drain(1..3);
        assert!(gate.is_local(&client), "{dialect:?}");
    }
}

#[test]
fn a_like_conversation_is_not_private() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = private(dialect);
        let heartbeat = "Read the checklist and follow it strictly. If nothing needs attention, say so. ".repeat(3);
        (0..3).for_each(|_| gate.answer_locally(client.user(&heartbeat), &says("HEARTBEAT_OK")));

        let mut other = Client::new(dialect, "Tidy up.");
        other.hear(&runs("ls hidden"));
        other.result("hidden files").hear(&says("done"));
        (0..3).for_each(|_| drop(other.user(&heartbeat).hear(&says("HEARTBEAT_OK"))));
        assert_eq!(gate.route(other.user("more")), Route::Cloud, "{dialect:?}");
    }
}

#[test]
fn after_a_release_the_cloud_sees_stubs_and_the_same_prefix() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = private(dialect);
        gate.release(client.user("carry on"));
        let (body, view) = (client.body(), gate.cloud_view(&client));
        assert!(body.contains(SECRET) && !view.contains(SECRET) && !view.contains("hidden") && !view.contains("done"));
        let turns: Vec<_> = client.conversation().turns().iter().rev().filter_map(|turn| turn.range()).collect();
        assert!(view.starts_with(&body[..turns[4].start]) && view.ends_with(&body[turns[1].end..]), "{view}");

        let seen: Value = serde_json::from_slice(&parse(dialect, &view).to_local("m")).unwrap();
        let messages = seen["messages"].as_array().unwrap();
        let roles: Vec<_> = messages.iter().map(|message| message["role"].as_str().unwrap()).collect();
        assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "tool", "assistant", "user"]);
        for at in [2, 4] {
            assert_eq!(messages[at]["tool_calls"][0]["id"], messages[at + 1]["tool_call_id"], "{dialect:?}");
            assert_eq!(messages[at + 1]["content"], STUB);
        }

        // The cloud now says what the local model once said.
        client.hear(&runs("ls hidden"));
        client.result("hidden files").hear(&says("done"));
        let later = gate.cloud_view(client.user("more"));
        assert!(later.starts_with(&view[..view.find("carry on").unwrap()]));
        assert_eq!(later.matches(STUB).count(), view.matches(STUB).count());
    }
}

#[test]
fn new_s3_content_after_a_release_goes_local_again() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = private(dialect);
        gate.release(client.user("in the open"));
        client.hear(&runs("cat key"));
        gate.answer_locally(client.result(SECRET), &says("hidden again"));
        gate.release(client.user("carry on"));
        let view = gate.cloud_view(&client);
        assert!(!view.contains(SECRET) && !view.contains("hidden"), "{view}");
        assert!(view.contains("in the open") && view.matches("cat key").count() == 2, "{view}");
    }
}

#[test]
fn a_last_reply_that_the_client_edited_is_still_stubbed() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = private(dialect);
        gate.answer_locally(client.user("[10:31] and the hidden one?"), &says("[[reply]] hidden too"));
        replace(&mut client, "[[reply]]", "");
        replace(&mut client, "[10:31]", "");
        gate.release(client.user("carry on"));
        let view = gate.cloud_view(&client);
        assert!(!view.contains("hidden") && view.contains("cat key") && view.contains("carry on"), "{view}");
    }
}

#[test]
fn s3_content_in_the_system_prompt_makes_the_replies_private() {
    for dialect in DIALECTS {
        let (mut gate, mut client) = (Gate::default(), Client::new(dialect, "hi"));
        client.system = SECRET.into();
        gate.answer_locally(&mut client, &says("hidden"));
        assert_eq!(gate.route(&Client::new(dialect, "hi")), Route::Cloud);
        gate.release(client.user("carry on"));
        let view = gate.cloud_view(&client);
        assert!(view.contains("\"hi\"") && !view.contains("hidden"), "{view}");
    }
}

#[test]
fn a_request_that_leans_on_a_local_response_stays_local() {
    let mut client = Client::new(Dialect::Responses, SECRET);
    let (mut state, mut first) = (PrivateConversations::new(KEY), client.conversation());
    let (call, _) = state.record_request(&first, &client.spans());
    let written = client.hear(&says("ok"));
    state.record_reply(&call, &first, &written);
    first.append(&written);

    let mut next = parse(Dialect::Responses, &json!({"previous_response_id": written.id, "input": "and?"}).to_string());
    assert_eq!(state.route(&next, &[]), Route::Local(first.id(&KEY)));
    next.prepend(&first);
    assert_eq!(state.route(&next, &[]), Route::Local(first.id(&KEY)));
    let local: Value = serde_json::from_slice(&next.to_local("m")).unwrap();
    assert_eq!(
        local["messages"],
        json!([{"role": "user", "content": SECRET}, says("ok"), {"role": "user", "content": "and?"}])
    );
}

#[test]
fn no_private_turn_reaches_the_cloud_in_random_conversations() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..60 {
        let (mut gate, mut client) = (Gate::default(), Client::new(DIALECTS[round % DIALECTS.len()], "start"));
        for step in 0..10 {
            let is_local = gate.is_local(&client);
            let word = format!("{}{}", if is_local { "hidden" } else { "open" }, random.choice(["a", "b"]).unwrap());
            let calls = random.bool();
            let message = if calls { runs(&word) } else { says(&word) };
            if is_local {
                gate.answer_locally(&mut client, &message);
                if random.u8(..4) == 0 {
                    gate.release(&client);
                }
            } else {
                let view = if gate.route(&client) == Route::Cloud { client.body() } else { gate.cloud_view(&client) };
                assert!(!view.contains("hidden") && !view.contains(SECRET), "round {round}, step {step}: {view}");
                assert_eq!(view.matches("open").count(), client.body().matches("open").count(), "round {round}");
                client.hear(&message);
            }
            if random.u8(..4) == 0 {
                replace(&mut client, &format!("result {SECRET}"), "[cleared]");
            }
            let input = if random.u8(..4) == 0 { SECRET } else { "next" };
            if calls {
                client.result(&format!("result {input}"))
            } else {
                client.user(input)
            };
        }
    }
}
