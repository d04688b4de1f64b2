package kube

import (
	"errors"
	"fmt"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/cozystack/cozymigrate/internal/text"
)

var (
	rbacDenial     = regexp.MustCompile(`cannot \w+ resource "`)
	webhookFailure = regexp.MustCompile(
		`failed calling webhook|admission webhook "[^"]*" denied|ValidatingAdmissionPolicy '`,
	)
	admissionRule = regexp.MustCompile(`(webhook|ValidatingAdmissionPolicy) ["'][\w.-]+["']`)
)

// IsUnauthorized tells a missing permission from a refusal by admission; both are a 403.
func IsUnauthorized(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) && rbacDenial.MatchString(err.Error())
}

// IsRefusal tells that the server turned down one object, by validation or admission.
func IsRefusal(err error) bool {
	if err == nil || IsUnauthorized(err) {
		return false
	}
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsRequestEntityTooLargeError(err) || webhookFailure.MatchString(err.Error())
}

// Unquoted words the error of a write without the object's contents. Validation quotes values, so only the fields
// are named. Admission can quote anything, so for a confidential object only the rule is named.
func Unquoted(err error, confidential bool) string {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || IsUnauthorized(err) {
		return err.Error()
	}
	var fields []string
	if details := answer.ErrStatus.Details; details != nil && apierrors.IsInvalid(err) {
		for _, cause := range details.Causes {
			if cause.Field != "" {
				fields = append(fields, cause.Field)
			}
		}
	}
	if len(fields) > 0 {
		return "invalid at " + text.Some(fields)
	}
	if !confidential {
		return err.Error()
	}
	words := fmt.Sprint("status ", answer.ErrStatus.Code)
	if rule := admissionRule.FindString(err.Error()); rule != "" {
		words += " from " + rule
	}
	return words + " (the message is withheld, as it may quote a secret)"
}
