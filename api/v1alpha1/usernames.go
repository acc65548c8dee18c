package v1alpha1

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// UserNames turns long login names into short ones, by cutting off both ends. A
// login that does not begin with prefix is left as it is. A short name belongs to
// the first login that uses it, and any other is refused.
// +kubebuilder:validation:Optional
type UserNames struct {
	// Prefix is a regular expression, such as `oidc:`. The other fields need it.
	// +kubebuilder:validation:MaxLength=500
	// +kubebuilder:validation:XValidation:rule="''.find(self) == ''",message="it must be a regular expression"
	Prefix string `json:"prefix,omitempty"`
	// Suffix is a regular expression, such as `@example\.com`.
	// +kubebuilder:validation:MaxLength=500
	// +kubebuilder:validation:XValidation:rule="''.find(self) == ''",message="it must be a regular expression"
	Suffix string `json:"suffix,omitempty"`
	// Personal is a regular expression for the short names that each stand for one
	// person whose login changes. Every login that begins with prefix and shortens to
	// such a name is taken for that person.
	// +kubebuilder:validation:MaxLength=5000
	// +kubebuilder:validation:XValidation:rule="''.find(self) == ''",message="it must be a regular expression"
	Personal string `json:"personal,omitempty"`
}

// Short returns the name by which a login owns things. The pod guard in the
// manifests does the same in CEL.
func (u UserNames) Short(login string) string {
	if u.Prefix == "" {
		return login
	}
	rest := strings.TrimPrefix(login, find("^(?:"+u.Prefix+")", login))
	if rest == login {
		return login
	}
	return cmp.Or(strings.TrimSuffix(rest, find("(?:"+u.Suffix+")$", rest)), login)
}

// MayChange reports whether the admin vouches that all logins like this one are one person's.
func (u UserNames) MayChange(login string) bool {
	short := u.Short(login)
	return short != login && find("^(?:"+u.Personal+")$", short) != ""
}

// ssoLogin matches a login through AWS IAM Identity Center, where a whole team
// has one role and the session is the person.
var ssoLogin = regexp.MustCompile(`:assumed-role/AWSReservedSSO_[^/]+/.`)

// CheckKeepsPerson refuses a login from which the rule cuts the only part that names a person.
func (u UserNames) CheckKeepsPerson(login string) error {
	if !ssoLogin.MatchString(login) {
		return nil
	}
	role := login[:strings.LastIndex(login, "/")+1]
	if short := u.Short(login); short == u.Short(role+"someone-else") {
		return fmt.Errorf("the policy's userNames takes everyone who logs in through your role for one user, %s; "+
			"an admin must change it to keep the part after the last slash", short)
	}
	return nil
}

// find returns the first match of a pattern that the schema has checked.
func find(pattern, text string) string {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return ""
	}
	return compiled.FindString(text)
}
