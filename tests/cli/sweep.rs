use crate::Dir;

#[test]
fn even_arrivals_have_their_knee_where_the_workers_are_always_busy() {
    let answer = Dir::new()
        .json("sweep --service 10ms --workers 4 --capacity 1000 --gap-spread constant --tasks 200");
    let knee = answer["knee"].as_f64().unwrap();
    assert!((388.0..=400.0).contains(&knee), "{knee}");
    for run in answer["runs"].as_array().unwrap() {
        assert_eq!(
            run["overload"].is_null(),
            run["rate"].as_f64().unwrap() <= knee
        );
    }
}

#[test]
fn a_pool_with_no_queue_follows_erlangs_loss_formula() {
    // One worker loses a / (1 + a) of an offered load a: 20% at a quarter of 100 a second. The
    // search starts above that, so it must come down.
    let answer = Dir::new().json(
        "sweep --service 10ms --workers 1 --capacity 0 --max-loss 20% --tasks 1000 --from 40",
    );
    let knee = answer["knee"].as_f64().unwrap();
    assert!((21.0..29.0).contains(&knee), "{knee}");
}

#[test]
fn bad_options_are_refused() {
    let dir = Dir::new();
    dir.fails("sweep --service 0s --capacity 1", 2, "--service is 0ns");
    dir.fails("sweep --service 1s --capacity 1,2", 2, "describe 2 pools");
    dir.fails(
        "sweep --service 1s --capacity 1 --from 1e-300",
        2,
        "ten years",
    );
}
