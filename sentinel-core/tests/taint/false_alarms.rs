//! Ordinary text stays as it is.

use fastrand::Rng;

use crate::encodings::{ALL, base64};
use crate::{assert_clean, random, redact, tokens};

#[test]
fn words_count_only_as_they_were_written() {
    let matcher = tokens(["development-secret-key", "password1", "Admin123", "my-application-secret-x8Kq2LmZ9"]);
    for text in [
        "DEVELOPMENT_SECRET_KEY developmentSecretKey",
        "Set the development secret key first.",
        "password = 1; password[1]; Password1; password\n1. Open it",
        "Admin 123, admin123",
        "MY_APPLICATION_SECRET=",
    ] {
        assert_clean(&matcher, text);
    }
    assert_eq!(redact(&matcher, "password1 development-\nsecret-key deve lopm ent- secr et-k ey"), "# # #");
}

#[test]
fn monotonous_parts_give_nothing_away() {
    let matcher = tokens(["k7Qx000000000000000000000000Zp2m", "Xk9abcdefghijklmnopqrstuvwxyz4Tq", "12345678"]);
    for (_, encode) in ALL {
        assert_clean(&matcher, encode(format!("id {} abcdefghijklmnopqrstuvwxyz", "0".repeat(64)).as_bytes()));
    }
    assert_clean(&matcher, "[1, 2, 3, 4, 5, 6, 7, 8] 1,2,3,4,5,6,7,8 87654321");
    assert_eq!(redact(&matcher, "k7Qx000000000000000000000000Zp2m 12345678"), "# #");
    assert_clean(&tokens([[&b"\x01\xfe"[..], &[0; 28], b"\x93\x07"].concat()]), base64(&[0; 300]));
}

#[test]
fn the_bits_in_a_shared_digit_count() {
    for before in ["", "u", "us"] {
        for other in ["password2", "qassword1"] {
            assert_clean(&tokens(["password1"]), base64(format!("{before}{other}").as_bytes()));
        }
    }
}

#[test]
fn other_random_text_is_left() {
    let mut rng = Rng::with_seed(1);
    let matcher = tokens((0..1000).map(|index| random(&mut rng, 8 + index % 40)));
    for (_, encode) in ALL {
        assert_clean(&matcher, encode(random(&mut rng, 4000).as_bytes()));
    }
    assert_clean(&matcher, base64(&(0..200_000).map(|_| rng.u8(..)).collect::<Vec<_>>()));
}
