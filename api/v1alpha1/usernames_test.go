package v1alpha1

import "testing"

func TestARuleMustKeepThePersonOfAnSSOLogin(t *testing.T) {
	const account = "arn:aws:sts::1:assumed-role/"
	const sso = account + "AWSReservedSSO_Research_0123/"
	byRole := UserNames{Prefix: account, Suffix: "/[^/]*", Personal: ".*"}
	for _, test := range []struct {
		names   UserNames
		login   string
		refused bool
	}{
		{byRole, sso + "ann@example.com", true},
		{byRole, account + "ann/monday", false},
		{UserNames{Prefix: sso, Suffix: `@example\.com`}, sso + "ann@example.com", false},
		{UserNames{Prefix: "oidc:"}, sso + "ann@example.com", false},
	} {
		if err := test.names.CheckKeepsPerson(test.login); (err != nil) != test.refused {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestOnlyAPrefixedLoginWithAPersonalNameMayChange(t *testing.T) {
	names := UserNames{Prefix: "role/", Suffix: "/.*", Personal: "ann|bob"}
	for login, want := range map[string]bool{"role/ann/1": true, "role/bob/2": true, "role/anna/1": false, "role/team/ann": false, "ann": false} {
		if got := names.MayChange(login); got != want {
			t.Errorf("%s: got %t", login, got)
		}
	}
	names.Personal = ""
	if names.MayChange("role/ann/1") {
		t.Error("a login may change though no admin has said so")
	}
}
