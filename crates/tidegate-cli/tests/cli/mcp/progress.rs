//! What a waiting call hears. The times of the notices are tested with the layer, on a paused clock.

use serde_json::json;

use super::{
    peers::{Server, report_of, typescript},
    rig::*,
};

#[tokio::test]
async fn a_waiting_call_that_asked_for_progress_hears_some_that_the_servers_own_can_follow() {
    let mut rig = Rig::start("--limit 1").await;
    rig.up(&[call(1, "t")]).await;
    let asking = request(2, "tools/call", json!({"name": "t", "_meta": {"progressToken": "p"}}));
    rig.client.send(&[asking.clone(), call(3, "t")]).await;
    let waiting = rig.client.next().await;
    rig.down(&[done(1)]).await;
    rig.server.expect(&[asking]).await;
    let starting = rig.client.next().await;
    let own = notice("notifications/progress", json!({"progressToken": "p", "progress": 0}));
    rig.down(&[own.clone(), done(2)]).await;

    let heard = [waiting, starting, own];
    assert!(heard.iter().all(|it| it["method"] == "notifications/progress"), "{heard:?}");
    assert!(heard.iter().all(|it| it["params"]["progressToken"] == "p"), "{heard:?}");
    let values = heard.map(|it| it["params"]["progress"].as_f64().unwrap());
    assert!(values.is_sorted_by(|a, b| a < b), "{values:?}");
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn the_typescript_client_outwaits_its_timeout_over_every_transport() {
    let outwait = async |major, mut server: Server| {
        let servers = json!({"outwait": server.gated("--limit 1 --exempt-tool release").await});
        let seen = &report_of(&typescript(major, "client"), servers).await["outwait"];
        assert_eq!([&seen["answers"][0], &seen["counts"]], ["done", "peak 1, finished 2"]);
        assert!(!seen["answers"][2].as_array().unwrap().is_empty(), "{seen}");
    };
    tokio::join!(
        outwait(1, Server::stdio(typescript(1, "server"))),
        async { outwait(1, Server::sse(typescript(1, "server")).await).await },
        async { outwait(1, Server::http(typescript(1, "server")).await).await },
        async { outwait(2, Server::http(typescript(2, "server")).await).await },
    );
}
