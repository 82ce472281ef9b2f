package main

import (
	"mime"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

var resolver = request.RequestInfoFactory{
	APIPrefixes:          sets.NewString("api", "apis"),
	GrouplessAPIPrefixes: sets.NewString("api"),
}

// classify reads a method, a space and a target.
func classify(line []byte) (any, error) {
	method, target, _ := strings.Cut(string(line), " ")
	address, err := url.ParseRequestURI(target)
	if err != nil {
		return nil, err
	}
	info, err := resolver.NewRequestInfo(&http.Request{Method: method, URL: address})
	if err != nil {
		return nil, err
	}
	query := address.Query()
	if info.Verb == "list" || info.Verb == "watch" {
		// The handler answers 400 to these, however they were classified.
		err = scheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &internalversion.ListOptions{})
	}
	labels, invalid := selector([]byte(query.Get("labelSelector")))
	if invalid != nil {
		labels = nil
	}
	return map[string]any{"info": info, "query": query, "labels": labels}, err
}

// selector gives each requirement of a label selector as its key, its operator and its values.
func selector(text []byte) (any, error) {
	parsed, err := labels.ParseToRequirements(string(text))
	requirements := [][]any{}
	for _, it := range parsed {
		requirements = append(requirements, []any{it.Key(), it.Operator(), it.Values().List()})
	}
	return requirements, err
}

func mediaType(header []byte) (any, error) {
	essence, _, err := mime.ParseMediaType(string(header))
	return essence, err
}
