package main

import (
	"bytes"
	"fmt"
	"reflect"

	coordinationv1 "k8s.io/api/coordination/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"sigs.k8s.io/yaml"
)

var serializers = func() []runtime.SerializerInfo {
	types := runtime.NewScheme()
	types.AddKnownTypes(coordinationv1.SchemeGroupVersion, &coordinationv1.Lease{})
	types.AddKnownTypes(policyv1.SchemeGroupVersion, &policyv1.Eviction{})
	types.AddKnownTypes(schema.GroupVersion{Version: "v1"}, &metav1.DeleteOptions{})
	return serializer.NewCodecFactory(types, serializer.WithSerializer(cbor.NewSerializerInfo)).SupportedMediaTypes()
}()

// decode reads a media type, a space and a body, as a handler that expects the type of into does.
func decode(input []byte, into runtime.Object) (any, error) {
	mediaType, body, _ := bytes.Cut(input, []byte(" "))
	info, _ := runtime.SerializerInfoForMediaType(serializers, string(mediaType))
	object, _, err := info.Serializer.Decode(body, nil, into)
	if err == nil && reflect.TypeOf(object) != reflect.TypeOf(into) {
		err = fmt.Errorf("the body is a %T", object)
	}
	return object, err
}

func lease(input []byte) (any, error)         { return decode(input, &coordinationv1.Lease{}) }
func eviction(input []byte) (any, error)      { return decode(input, &policyv1.Eviction{}) }
func deleteOptions(input []byte) (any, error) { return decode(input, &metav1.DeleteOptions{}) }

// writeYAML spells JSON as the apiserver does for a caller who asks for YAML.
func writeYAML(json []byte) (any, error) {
	text, err := yaml.JSONToYAML(json)
	return string(text), err
}

func readYAML(text []byte) (any, error) {
	json, err := yaml.YAMLToJSON(text)
	return string(json), err
}
